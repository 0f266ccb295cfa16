"""The report that TORCH_NCCL_DESYNC_DEBUG=1 adds to a timeout. It covers the silent ranks too."""

import re
from collections import defaultdict

from hanglab.diagnosis.delays.stalls import first_stalls
from hanglab.diagnosis.quoting import cite
from hanglab.diagnosis.sides import suspects_among
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding


def _members(fact: Fact) -> set[int]:
    return set(map(int, re.findall(r"\d+", fact["members"])))


def desync_report(log: Log) -> Finding | None:
    # The report numbers ranks within the group that timed out.
    in_world = all(stall.rank == stall.member for stall in first_stalls(log))
    within = "" if in_world else " Ranks are numbered within their process group."
    if absent := log.all(lines.NOT_JOINED):
        first = absent[0]
        what = f"did not join collective {first['number']}" if first["number"] else "joined no collective"
        return cite(
            Cause.ABSENT_RANK,
            f"The watchdog timed out, and its desync report says that {phrases.ranks(_members(first))}"
            f" {what}.{within}",
            [*absent, *log.all(lines.NOT_FINISHED)],
            ranks=_members(first) if in_world else (),
            hosts=(),
        )
    stuck = log.all(lines.NOT_FINISHED)
    joined = _members(stuck[0]) if stuck else set()
    calls: dict[str, set[int]] = defaultdict(set)
    facts = [fact for fact in log.all(lines.STARTED) if _members(fact) <= joined]
    for fact in facts:
        calls[fact["op"]] |= _members(fact)
    if len(calls) < 2:
        return None
    parts = sorted(calls.items(), key=lambda item: len(item[1]))
    where = "; ".join(f"{phrases.ranks(members)} in {op}" for op, members in parts[:4])
    return cite(
        Cause.COLLECTIVE_MISMATCH,
        f"The watchdog's desync report shows different calls as collective {stuck[0]['number']}:"
        f" {where}.{within}",
        [*facts, stuck[0]],
        ranks=suspects_among(calls.values()) if in_world else (),
        hosts=(),
    )
