"""Why init_process_group can't complete."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from hanglab.diagnosis.explanation import Explanation, explain, quote
from hanglab.diagnosis.ledger import Ledger
from hanglab.diagnosis.sides import minority
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import Evidence, Worker

# Start-up involves retries and processes that we may not see, so it gets longer than a collective.
PATIENCE = 1.5
_THIS_MACHINE = ("127.", "localhost", "[::1]", "::1", "/")


def is_hopeless(ledger: Ledger) -> bool:
    joining = _joining(ledger.evidence)
    living = [worker for worker in ledger.evidence.workers if worker.ended is None]
    return (
        bool(living)
        and set(living) <= set(joining)
        and all(worker.still_for >= PATIENCE for worker in living)
        and explain_rendezvous(ledger) is not None
    )


def _joining(evidence: Evidence) -> list[Worker]:
    return [worker for worker in evidence.workers if _is_in_init(worker) or _connects_late(evidence, worker)]


def _is_in_init(worker: Worker) -> bool:
    last = worker.calls[-1] if worker.calls else None
    return bool(last and last.op.kind == "init_process_group" and (last.finished is None or last.error))


def _connects_late(evidence: Evidence, worker: Worker) -> bool:
    """NCCL meets the other ranks only in the first collective. It can't, if they were never started."""
    if len(worker.calls) != 2 or not worker.calls[1].op.group.default or worker.calls[1].finished:
        return False
    is_all_seen = worker.settings.get("WORLD_SIZE") == str(len(evidence.workers))
    is_waiting = any(worker.calls[1].index in thread.waits for thread in worker.threads)
    return (
        is_waiting and is_all_seen and len({one.rank for one in evidence.workers}) < (worker.world_size or 0)
    )


def explain_rendezvous(ledger: Ledger) -> Explanation | None:
    evidence = ledger.evidence
    joined = [worker for worker in evidence.workers if worker.calls]
    claims = Counter(worker.rank for worker in joined)
    missing = [rank for rank in range(evidence.world_size or 0) if rank not in ledger.workers]
    if twice := [rank for rank, count in claims.items() if count > 1]:
        rivals = [worker for worker in joined if worker.rank in twice]
        message = f"{phrases.ranks(twice, 'is', 'are each')} claimed by more than one process"
        message += f", and no process claims {phrases.ranks(missing)}." if missing else "."
        lines = [f"rank {worker.rank}: pid {worker.pid} on {worker.host}" for worker in rivals]
        return _explain(evidence, Cause.DUPLICATE_RANKS, message, twice, rivals, lines)

    if not (joining := _joining(evidence)):
        return None
    if differing := _differ(evidence, joined, "world size", lambda worker: worker.world_size):
        return differing
    if differing := _differ(evidence, joining, "port or file", _meeting_point):
        return differing

    address = joining[0].rendezvous
    if not (address is None or address.startswith(_THIS_MACHINE)):
        return None
    # A parent that has started the others may yet join as rank 0.
    if (
        missing
        and evidence.all_started
        and (0 in ledger.workers or joining[0].settings.get("LOCAL_WORLD_SIZE"))
    ):
        message = (
            f"init_process_group expects {evidence.world_size} ranks, but only {len(evidence.workers)} "
            f"started: {phrases.ranks(missing)} never joined."
        )
        return _explain(evidence, Cause.RENDEZVOUS_INCOMPLETE, message, claims, joining, [], certain=False)
    agent_hosts = all(one.settings.get("TORCHELASTIC_USE_AGENT_STORE") == "True" for one in joining)
    unanswered = all(not one.connected and one.still_for >= PATIENCE for one in joining)
    # The agent's own store does answer, however long a slow name lookup makes that take.
    elsewhere = _meeting_point(joining[0]) != joining[0].agent_port
    if address and agent_hosts and elsewhere and unanswered and len(joining) == evidence.world_size:
        return _explain(
            evidence,
            Cause.RENDEZVOUS_INCOMPLETE,
            f"Every rank waits for a store at {address}, and none answers there. Under torchrun the agent "
            "hosts the store, so rank 0 does not start one.",
            claims,
            joining,
            [],
            certain=False,
            fix="Leave MASTER_ADDR and MASTER_PORT as torchrun sets them, and pass no init_method.",
        )
    return None


def _meeting_point(worker: Worker) -> str | None:
    """One host has many names, so only the rest of the address is compared."""
    return worker.rendezvous and worker.rendezvous.rpartition(":")[2]


def _differ(
    evidence: Evidence, workers: Sequence[Worker], what: str, value_of: Callable[[Worker], object]
) -> Explanation | None:
    sides: defaultdict[object, list[int]] = defaultdict(list)
    for worker in workers:
        if (value := value_of(worker)) is not None:
            sides[value].append(worker.rank)
    if len(sides) < 2:
        return None
    suspects = minority(list(sides.values())) or [worker.rank for worker in workers]
    lines = [f"{phrases.ranks(ranks)}: {what} {value}" for value, ranks in sides.items()]
    message = f"The ranks gave init_process_group a different {what}, so the rendezvous can't fill."
    return _explain(evidence, Cause.RENDEZVOUS_INCOMPLETE, message, suspects, workers, lines)


def _explain(
    evidence: Evidence,
    cause: Cause,
    message: str,
    suspects: Sequence[int] | Counter[int],
    workers: Sequence[Worker],
    lines: list[str],
    *,
    certain: bool = True,
    fix: str | None = None,
) -> Explanation:
    calls = [worker.calls[0] for worker in workers]
    lines = [*lines, f"called at {quote(evidence, calls[0].site.frames)}"]
    stacks = {call.rank: call.site.frames for call in calls}
    return explain(cause, message, suspects, stacks, lines, certain=certain, divergence=calls, fix=fix)
