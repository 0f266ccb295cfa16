"""The report that TORCH_NCCL_DESYNC_DEBUG=1 adds to a timeout. It covers the silent ranks too."""

import re
from collections import defaultdict

from hanglab.diagnosis.delays.stalls import first_stalls
from hanglab.diagnosis.quoting import report
from hanglab.messages.signature import RANK, signature
from hanglab.model import phrases
from hanglab.model.facts import Fact, Log
from hanglab.model.findings import Finding

_MEMBERS = rf"\[(?P<members>{RANK}(?:, {RANK}){{0,250}})\]"
NOT_JOINED = signature(
    "are the lagging ranks|finished collective",
    rf"{_MEMBERS} are the lagging ranks",
    rf"{_MEMBERS} finished collective #\d+, but didn't join collective #(?P<number>\d+)",
    failure=True,
)
NOT_FINISHED = signature(
    "joined but didn't",
    rf"{_MEMBERS} joined but didn't finish collective #(?P<number>\d+)",
    failure=True,
)
STARTED = signature(
    "started ALL|started BROADCAST|started REDUCE|started GATHER|started SCATTER",
    rf"{_MEMBERS} started (?P<op>(?-i:[A-Z_]{{4,40}}))",
)


def _members(fact: Fact) -> set[int]:
    return set(map(int, re.findall(r"\d+", fact["members"])))


def desync_report(log: Log) -> Finding | None:
    # The report numbers ranks within the group that timed out.
    in_world = all(stall.rank == stall.member for stall in first_stalls(log))
    within = "" if in_world else " Ranks are numbered within their process group."
    if absent := log.all(NOT_JOINED):
        first = absent[0]
        what = f"did not join collective {first['number']}" if first["number"] else "joined no collective"
        return report(
            "absent-rank",
            f"The watchdog timed out, and its desync report says that {phrases.ranks(_members(first))}"
            f" {what}.{within}",
            [*absent, *log.all(NOT_FINISHED)],
            ranks=_members(first) if in_world else (),
            hosts=(),
        )
    stuck = log.all(NOT_FINISHED)
    joined = _members(stuck[0]) if stuck else set()
    calls: dict[str, set[int]] = defaultdict(set)
    facts = [fact for fact in log.all(STARTED) if _members(fact) <= joined]
    for fact in facts:
        calls[fact["op"]] |= _members(fact)
    if len(calls) < 2:
        return None
    parts = sorted(calls.items(), key=lambda item: len(item[1]))
    odd = parts if len(parts[-1][1]) == len(parts[-2][1]) else parts[:-1]
    where = "; ".join(f"{phrases.ranks(members)} in {op}" for op, members in parts[:4])
    return report(
        "collective-mismatch",
        f"The watchdog's desync report shows different calls as collective {stuck[0]['number']}:"
        f" {where}.{within}",
        [*facts, stuck[0]],
        ranks=(rank for _, members in odd for rank in members if in_world),
        hosts=(),
    )
