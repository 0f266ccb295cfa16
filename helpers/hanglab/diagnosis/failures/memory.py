"""Shared memory and locked memory."""

from hanglab.diagnosis.quoting import cite, names, on
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.causes import Cause
from hanglab.model.findings import Finding


def shared_memory(log: Log) -> Finding | None:
    facts = log.all(lines.SHM_FULL)
    if not facts:
        return None
    user = "A DataLoader worker" if facts[0]["loader"] else "NCCL"
    return cite(Cause.SHM_TOO_SMALL, f"{user} ran out of shared memory in /dev/shm{on(facts)}.", facts)


def locked_memory(log: Log) -> Finding | None:
    facts = log.all(lines.PINNING_FAILED)
    if not facts:
        return None
    limits = log.all(lines.LOW_MEMLOCK)[:1]
    limit = f"is only {limits[0]['limit']}" if limits else "is probably too low"
    return cite(
        Cause.MEMLOCK_TOO_SMALL,
        f"{names(fact['call'] for fact in facts)} could not pin memory for InfiniBand or RoCE{on(facts)}: the"
        f" limit on locked memory (memlock) {limit}.",
        [facts[0], *limits, *facts],
        likely=not limits,
    )
