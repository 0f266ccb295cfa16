"""Finds where ranks first went different ways, which may be well before the place where they got stuck."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from hanglab.diagnosis.ledger import Ledger, is_collective
from hanglab.diagnosis.script import Script, comes_first
from hanglab.model.evidence import Call, Frame, Group, Via, Worker

LONGEST_SKIP = 16


@dataclass(frozen=True)
class Side:
    """Ranks that did the same thing at a divergence. `call` is None for ranks that left the job instead."""

    ranks: tuple[int, ...]
    calls: tuple[Call, ...]
    frames: tuple[Frame, ...]
    left: bool = False

    @property
    def call(self) -> Call | None:
        return None if self.left else self.calls[0]


def sides_from(calls: Iterable[Call], leavers: Sequence[Worker] = ()) -> list[Side]:
    alike: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        alike[call.op.kind, call.op.group, call.site, call.step].append(call)
    sides = [Side(tuple(c.rank for c in same), tuple(same), same[0].site.frames) for same in alike.values()]
    if leavers:
        last = tuple(one.calls[-1] for one in leavers if one.calls and one.calls[-1].op.kind == "destroy")
        first = leavers[0]
        frames = first.stack if first.left_early else last[0].site.frames if last else ()
        user_frames = tuple(frame for frame in frames if frame.user)
        sides.append(Side(tuple(one.rank for one in leavers), last, user_frames, left=True))
    return sides


def earlier_divergence(ledger: Ledger, script: Script, sides: Sequence[Side]) -> list[Side] | None:
    """A skipped collective goes unnoticed while later calls happen to fit. Their lines give it away."""
    for side in sides:
        call = side.call
        if not call or not is_collective(call.op):
            continue
        for other in sides:
            if other is not side and other.ranks[0] in call.op.group.members:
                seq = _first_shifted(ledger, script, call.op.group, call.seq, call.rank, other.ranks[0])
                if seq is not None:
                    return sides_from(ledger.collectives[call.op.group][seq].values())
    return None


def _first_shifted(
    ledger: Ledger, script: Script, group: Group, end: int, one: int, other: int
) -> int | None:
    by_seq = ledger.collectives[group]

    def pair(seq: int) -> tuple[Call, Call] | None:
        calls = by_seq.get(seq, {})
        return (calls[one], calls[other]) if one in calls and other in calls else None

    def shifted(ahead: Call, behind: Call) -> bool:
        """Whether `behind` goes on to the line that `ahead` is on already."""
        later = (by_seq.get(behind.seq + skip, {}).get(behind.rank) for skip in range(1, LONGEST_SKIP))
        return any(call and call.site == ahead.site for call in later)

    first, seq = None, end - 1
    while calls := pair(seq):
        ours, theirs = calls
        if ours.site == theirs.site and ours.step == theirs.step:
            return first
        if ours.site == theirs.site:
            # Only a DDP step that reduced nothing leaves the counters apart from one backward to the next.
            first = seq if ours.site.via is Via.DDP_BACKWARD and ours.step < theirs.step else first
        elif Via.JOIN in (ours.site.via, theirs.site.via):
            # Join answers DDP's calls for a rank that has finished, and only those.
            first = seq if None in (ours.site.via, theirs.site.via) else first
        elif not script.are_alternatives(ours.site.frames, theirs.site.frames):
            if not (shifted(ours, theirs) or shifted(theirs, ours)):
                return first
            first = seq
        seq -= 1
    return first if seq < 0 else None


def made_before(ledger: Ledger, rank: int, call: Call) -> bool:
    """Whether `rank` has ever made a call from the same lines as `call`."""
    return any(earlier.site.frames == call.site.frames for earlier in ledger.workers[rank].calls)


def went_round(ledger: Ledger, script: Script, side: Side, other: Side) -> bool:
    """Whether `side` has jumped to the next pass of a loop in which `other` is still further down."""
    if not side.call or not comes_first(side.frames, other.frames):
        return False
    loops = [block for block in script.around(side.frames) if block.is_loop]
    earlier = [one for one in ledger.workers[side.ranks[0]].calls if one.index < side.call.index]
    if not loops or not earlier or comes_first(earlier[-1].site.frames, side.frames):
        return False
    last, theirs = loops[-1].line_of(earlier[-1].site.frames), loops[-1].line_of(other.frames)
    return bool(last and loops[-1].ways_past(theirs, after=last))


def follows_habit(ledger: Ledger, call: Call) -> bool:
    """Whether this rank has gone from its previous call's line to this one's before."""
    calls = [one for one in ledger.workers[call.rank].calls if one.index < call.index]
    return any(
        (before.site, after.site, after.op.group) == (calls[-1].site, call.site, call.op.group)
        for before, after in pairwise(calls)
    )


def is_earlier_layer(one: Side, other: Side) -> bool:
    """Whether the two are at different layers of one list, such as layers.3 and layers.4, in that order."""
    names = [(side.call and side.call.site.module) or "" for side in (one, other)]
    ours, theirs = (re.fullmatch(r"(.*?)(\d+)", name) for name in names)
    return bool(ours and theirs and ours[1] == theirs[1] and int(ours[2]) < int(theirs[2]))
