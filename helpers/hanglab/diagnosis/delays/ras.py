"""The status reports of NCCL's RAS, as `ncclras` prints them. Their ranks count within a communicator."""

from collections import Counter
from dataclasses import dataclass, field

from hanglab.diagnosis.quoting import cite, names
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.causes import Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding

MOST_LISTED = 12  # lines below a heading; RAS names no more than ten processes unasked


@dataclass
class _Counts:
    """How far the ranks of one communicator had got, at one query."""

    communicator: str
    op: str
    lines: dict[int, Fact] = field(default_factory=dict)  # by the number of calls launched
    members: dict[int, list[Fact]] = field(default_factory=dict)

    @property
    def state(self) -> tuple[str, str, frozenset[int]]:
        return self.communicator, self.op, frozenset(self.lines)

    def __str__(self) -> str:
        least = min(self.lines)
        behind = names(f"{fact['member']} on {fact['node']}" for fact in self.members[least])
        return (
            f"RAS counts {least} {self.op} calls on some ranks of a communicator and {max(self.lines)} on"
            " others." + (f" Behind is its rank {behind}." if behind else "")
        )


def _mismatches(log: Log) -> list[_Counts]:
    found: list[_Counts] = []
    communicator, count = "", 0
    for fact in log.all(lines.MISMATCHED, lines.COUNTED, lines.LAUNCHED, lines.MEMBER):
        if fact.kind is lines.MISMATCHED:
            communicator, count = fact["id"], -1
        elif fact.kind is lines.COUNTED:
            found.append(_Counts(communicator, fact["op"]))
        elif fact.kind is lines.LAUNCHED and found:
            count = int(fact["count"] or 0)
            found[-1].lines[count], found[-1].members[count] = fact, []
        elif found and count in found[-1].members:
            found[-1].members[count].append(fact)
    return [counts for counts in found if len(counts.lines) > 1]


def process_gone(log: Log) -> Finding | None:
    facts = sorted(log.unrecovered(log.all(lines.PROCESS_GONE)), key=lambda fact: not fact["dead"])
    if not facts:
        return None
    first = facts[0]
    listed = [
        one for one in log.all(lines.PROCESS) if first.precedes(one) and one.line - first.line <= MOST_LISTED
    ]
    whom = names(f"process {one['process']} on {one['node']}" for one in listed) or "a process of the job"
    return cite(
        Cause.ABSENT_RANK,
        f"NCCL's RAS {'gave up on' if first['dead'] else 'got no answer from'} {whom}: it died or was"
        " stopped, or its host is cut off.",
        [first, *listed],
        likely=not first["dead"],
        ranks=(),
        hosts=(one["node"] for one in listed),
        fix="See whether that process still exists, and read its own log and its host's dmesg.",
    )


def ranks_behind(log: Log) -> Finding | None:
    """The counts of a healthy job differ too, so they must stand still, or the job must have timed out."""
    found = _mismatches(log)
    seen = Counter(counts.state for counts in found if counts.communicator)
    timed_out = bool(log.all(lines.WORK_TIMEOUT))
    for counts in reversed(found):
        behind = counts.members[min(counts.lines)]
        still = seen[counts.state] > 1
        if (still or (behind and timed_out)) and log.unrecovered(counts.lines.values()):
            return cite(
                Cause.ABSENT_RANK,
                f"{counts} {'The counts stood still between two queries' if still else 'The job timed out'}.",
                [*counts.lines.values(), *behind],
                likely=True,
                ranks=(),
                hosts=(fact["node"] for fact in behind),
            )
    return None


def single_query(log: Log) -> str:
    """What to say of counts that prove nothing yet."""
    found = _mismatches(log)
    return f" {found[-1]} That is normal while they rise: query again and pass both." if found else ""
