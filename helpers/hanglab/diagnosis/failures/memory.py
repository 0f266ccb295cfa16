"""Shared memory and locked memory."""

from hanglab.diagnosis.quoting import names, on, report
from hanglab.messages.signature import signature
from hanglab.model.facts import Log
from hanglab.model.findings import Finding

# Failing to attach to a segment is another matter: it was removed, or belongs to another container.
SHM_FULL = signature(
    "posix_fallocate|creating shared memory|failed to extend|bus error|unable to write to file"
    "|allocate shared memory|out of shared memory",
    r"failed to extend /dev/shm/nccl|Error while creating shared memory segment"
    r"|posix_fallocate failed : No space|(?P<loader>insufficient shared memory|killed by signal: Bus error"
    r"|unable to write to file </torch_)",
    r"(?P<loader>Unexpected bus error encountered in worker|workers are out of shared memory"
    r"|unable to allocate shared memory \(shm\))",
    failure=True,
)
_PINNING_CALL = r"(?P<call>ibv_(?:reg_\w{1,20}?|create_[cq][qp]))"
PINNING_FAILED = signature(
    "Call to ibv_reg|Call to ibv_create",
    rf"Call to {_PINNING_CALL} failed.{{0,20}}?Cannot allocate memory",
    rf"Call to {_PINNING_CALL} failed(?:(?![^\n])|\.)",  # old releases give no reason
    failure=True,
)
# UCX and libibverbs complain of the limit even in jobs that go on to work without RDMA.
LOW_MEMLOCK = signature(
    "RLIMIT_MEMLOCK|set max locked memory",
    r"RLIMIT_MEMLOCK is (?P<limit>\d+ bytes)",
    r"set max locked memory.{0,60}?current: (?P<limit>\d+ k?bytes)",
)


def shared_memory(log: Log) -> Finding | None:
    facts = log.all(SHM_FULL)
    if not facts:
        return None
    user = "A DataLoader worker" if facts[0]["loader"] else "NCCL"
    return report("shm-too-small", f"{user} ran out of shared memory in /dev/shm{on(facts)}.", facts)


def locked_memory(log: Log) -> Finding | None:
    facts = log.all(PINNING_FAILED)
    if not facts:
        return None
    limits = log.all(LOW_MEMLOCK)[:1]
    limit = f"is only {limits[0]['limit']}" if limits else "is probably too low"
    return report(
        "memlock-too-small",
        f"{names(fact['call'] for fact in facts)} could not pin memory for InfiniBand or RoCE{on(facts)}: the"
        f" limit on locked memory (memlock) {limit}.",
        [facts[0], *limits, *facts],
        likely=not limits,
    )
