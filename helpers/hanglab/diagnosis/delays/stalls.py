"""The NCCL watchdog's lines, read into one stall a rank."""

from collections import defaultdict
from dataclasses import dataclass

from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.facts import Fact


@dataclass(frozen=True)
class Stall:
    """A rank's first timeout."""

    rank: int  # global where the line has a [rankN] prefix, else all that is known
    member: int  # within its group
    group: str  # "" for the default group, and where the log doesn't say
    fact: Fact

    @property
    def call(self) -> str:
        fact = self.fact
        size = f" of {fact['numel']} element{'s' * (fact['numel'] != '1')}" if fact["numel"] else ""
        return f"{fact['op'] or 'a collective'}{size}" + (f" (SeqNum {fact['seq']})" if fact["seq"] else "")


def first_stalls(log: Log) -> list[Stall]:
    statuses = log.all(lines.GROUP_STATUS)
    groups = {(fact.rank, fact["rank"], fact["seq"]): fact for fact in statuses}
    by_seq: dict[str, set[str]] = defaultdict(set)
    for fact in statuses:
        by_seq[fact["seq"]].add(_group(fact))
    # Most status lines say "an error or timeout", and an error would have been printed as well.
    expired = {fact["seq"] for fact in log.all(lines.WORK_TIMEOUT)}
    errors = any(
        fact.kind in (lines.NCCL_ERROR, lines.PEER_LOST) and not fact["vague"] for fact in log.failures
    )
    timeouts = log.all(lines.WORK_TIMEOUT)
    timeouts += [fact for fact in statuses if fact["expired"] or fact["seq"] in expired or not errors]
    timeouts = [fact for fact in timeouts if fact["rank"] or fact.rank is not None]
    # The exception repeats the watchdog's line, without the global rank.
    prefixed = {(fact["rank"], fact["seq"]) for fact in timeouts if fact.rank is not None}
    first: dict[int, Stall] = {}
    for fact in sorted(timeouts, key=lambda fact: (not fact["op"], int(fact["seq"] or 0))):
        if fact.rank is None and (fact["rank"], fact["seq"]) in prefixed:
            continue
        member = int(fact["rank"] or fact.rank or 0)
        rank = member if fact.rank is None else fact.rank
        status = groups.get((fact.rank, fact["rank"], fact["seq"]))
        # Where a rank's own status line was cut, those with the same SeqNum tell its group.
        labels = {_group(status)} if status else by_seq[fact["seq"]]
        first.setdefault(rank, Stall(rank, member, min(labels) if len(labels) == 1 else "", fact))
    return sorted(first.values(), key=lambda stall: stall.rank)


def _group(status: Fact) -> str:
    if status["group"] == "0" or status["name"] == "default_pg":
        return ""
    return f"{status['group']} ({status['name']})" if status["name"] else status["group"]
