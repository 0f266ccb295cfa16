"""GPUs that are shared, missing or failing."""

from hanglab.diagnosis.delays.stalls import WORK_TIMEOUT
from hanglab.diagnosis.quoting import on, ranks_of, report, who
from hanglab.messages import lines, remedies
from hanglab.messages.signature import RANK, signature
from hanglab.model.facts import Fact, Log
from hanglab.model.findings import Finding

DUPLICATE_GPU = signature(
    "Duplicate GPU|using the same GPU",
    rf"Duplicate GPU detected :? rank (?P<rank>{RANK}) and rank (?P<other>{RANK}) both on CUDA device"
    r" (?P<bus>\w{1,12})",
    r"Duplicate GPU detected|Multiple Ranks are using the same GPU",
    failure=True,
)
# NCCL's own "Cuda failure 'invalid device ordinal'" is about a peer's GPU, and is read as CUDA_FAILED.
NO_SUCH_GPU = signature(
    "invalid device ordinal|device_id cuda",
    r"(?:error|error \(\d+\)|error=\d+) : invalid device ordinal",
    r"device_id cuda:\d+ is out of range",
    failure=True,
)
CUDA_FAILED = signature("Cuda failure", r"Cuda failure (?:[\w.:]{1,40} )?'(?P<reason>[^']{1,120})'")
CUDA_UNHANDLED = signature(
    "unhandled cuda error", r"[,:] unhandled cuda error|ncclUnhandledCudaError:", failure=True
)
# Faults that end the process from C++, with no Python traceback.
GPU_FAULT = signature(
    "with exception: CUDA|with exception: HIP|what(): CUDA error|what(): HIP error"
    "|HW Exception by GPU|access fault by GPU",
    r"(?:with exception|what\(\)): (?:CUDA|HIP) error: (?=(?P<wrapped>.{1,80}))(?P<reason>[^\n]{1,80})",
    r"HW Exception by GPU.{0,80}?reason : (?P<reason>[^\n]{1,40})",
    r"(?P<reason>Memory access fault) by GPU",
    failure=True,
)


def duplicate_gpu(log: Log) -> Finding | None:
    facts = sorted(log.all(DUPLICATE_GPU), key=lambda fact: not fact["bus"])
    if not facts:
        return None
    first = facts[0]
    pair = f"Ranks {first['rank']} and {first['other']}" if first["bus"] else "Two ranks"
    bus = f" (PCI bus id {first['bus']})" if first["bus"] else ""
    named = {int(fact[key]) for fact in facts for key in ("rank", "other") if fact[key]}
    message = f"{pair} use the same GPU{bus}{on([first])}, and NCCL needs one for each rank."
    return report("duplicate-gpu", message, facts, ranks=named or None)


def missing_gpu(log: Log) -> Finding | None:
    facts = log.unrecovered(log.all(NO_SUCH_GPU))
    if not facts:
        return None
    message = f"{who(facts)} asked for a GPU that its host doesn't show (invalid device ordinal)."
    return report("missing-gpu", f"{message} {_why_missing(log, facts)}", facts)


def _why_missing(log: Log, facts: list[Fact]) -> str:
    """torchrun's summary gives both ranks of each failed worker, which tells the two mistakes apart."""
    ranks = ranks_of(facts)
    failed = [fact for fact in log.all(lines.FAILURE_RANK) if not ranks or int(fact["rank"]) in ranks]
    if not failed:
        return "Either there are more ranks on the host than visible GPUs, or the index is not LOCAL_RANK."
    lowest = min(failed, key=lambda fact: int(fact["local"]))
    if local := int(lowest["local"]):
        return (
            f"The lowest local rank to fail is {local}, so the host probably shows no more than {local}"
            f" GPU{'s' * (local > 1)}: fewer than the launcher starts workers."
        )
    used = f"its global rank, {lowest['rank']}" if int(lowest["rank"]) else "a fixed number"
    return f"Even local rank 0 failed, so the script probably indexes GPUs by {used}."


def cuda_failure(log: Log) -> Finding | None:
    # Aborting a communicator after a timeout can itself fail on the GPU.
    timeouts = log.all(WORK_TIMEOUT)[:1]
    if faults := [fact for fact in log.all(GPU_FAULT) if not any(one.precedes(fact) for one in timeouts)]:
        first = faults[0]
        return report(
            "cuda-failure",
            f"{who(faults)} aborted on a GPU error: {first['reason'].rstrip('. ')}.",
            faults,
            fix=remedies.remedy(first["wrapped"] or first["reason"]),
        )
    facts = log.all(CUDA_FAILED)
    if not facts or not (log.failures or log.unrecovered(facts)):
        return None
    reason = facts[0]["reason"]
    full = "Leave NCCL some GPU memory: lower the batch size, and look for other processes with nvidia-smi."
    return report(
        "cuda-failure",
        f"A CUDA call inside NCCL failed{on(facts)} with '{reason}'.",
        facts,
        fix=full if "out of memory" in reason else remedies.remedy(reason),
    )


def unhandled_cuda_error(log: Log) -> Finding | None:
    """NCCL's class of error alone, which old releases also give for faults of the network."""
    facts = log.all(CUDA_UNHANDLED)
    if not facts:
        return None
    message = f"A CUDA call inside NCCL failed{on(facts)}. With NCCL_DEBUG=WARN, NCCL says which."
    return report("cuda-failure", message, facts, likely=True)
