"""Turns the recorded calls into the moments of a replay: who reached which line, and whom it then lacked."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from hanglab.model import phrases
from hanglab.model.evidence import P2P_KINDS, Call, Frame, Worker
from hanglab.model.report import Report
from hanglab.views.lanes import pairing
from hanglab.views.rank_states import FEW_RANKS, Fold, RankState, Tone

MOST_ARRIVALS = 160  # a longer run keeps its start, the calls around its divergence, and its end
_FIRST, _BEFORE, _AFTER, _LAST = 24, 56, 24, 56


class Place(NamedTuple):
    """What is shown of one rank."""

    tone: Tone
    call: str
    state: str
    frame: Frame | None


@dataclass
class Moment:
    caption: str
    changes: dict[int, Place] = field(default_factory=dict)  # by rank


def moments(report: Report, ranks: Sequence[RankState]) -> list[Moment]:
    """Only `ranks` are followed, so only they count as missing until the last moment."""
    workers = [one.worker for one in ranks]
    timed = sorted((pair for worker in workers for pair in _timed(worker)), key=lambda pair: pair[0])
    arrivals = [call for _, call in timed]
    kept = _kept(arrivals, report.divergence)
    stage = _Stage(workers)
    found = [Moment("The ranks have started, and have made no call yet.", stage.changes())]
    skipped, run = 0, list[Call]()
    for position, call in enumerate(arrivals):
        stage.arrive(call)
        if position not in kept:
            skipped += 1
            continue
        if skipped:
            found.append(Moment(f"{skipped:,} calls are left out here."))
            skipped = 0
        run.append(call)
        following = arrivals[position + 1 : position + 2] if position + 1 in kept else []
        if len(workers) <= FEW_RANKS or not stage.continues(call, following):
            found.append(Moment(stage.caption(run), stage.changes()))
            run = []
    return [*found, _last(report, ranks)]


def _timed(worker: Worker) -> Iterator[tuple[tuple[float, int, int], Call]]:
    """A clock that was set back must not reorder a rank's own calls."""
    for time, call in zip(accumulate((one.started for one in worker.calls), max), worker.calls, strict=True):
        yield (time, call.index, call.rank), call


def _kept(calls: Sequence[Call], divergence: Sequence[Call]) -> set[int]:
    if len(calls) <= MOST_ARRIVALS:
        return set(range(len(calls)))
    diverged = {(call.rank, call.index) for call in divergence}
    at = next(
        (at for at, call in enumerate(calls) if (call.rank, call.index) in diverged), len(calls) - _LAST
    )
    return {*range(_FIRST), *range(at - _BEFORE, at + _AFTER), *range(len(calls) - _LAST, len(calls))}


class _Stage:
    """The ranks' latest calls, as the calls arrive one by one."""

    def __init__(self, workers: Sequence[Worker]) -> None:
        self._latest: dict[int, Call | None] = {worker.rank: None for worker in workers}
        self._made: defaultdict[Hashable, dict[int, Call]] = defaultdict(dict)
        self._shown: dict[int, Place] = {}
        self._next_start = {
            call: later.started
            for one in workers
            for call, later in zip(one.calls, one.calls[1:], strict=False)
        }
        self._ever_made: defaultdict[Hashable, dict[int, float]] = defaultdict(dict)  # when, by rank
        for call in (call for one in workers for call in one.calls):
            self._ever_made[pairing(call)][call.rank] = call.started

    def arrive(self, call: Call) -> None:
        self._latest[call.rank] = self._made[pairing(call)][call.rank] = call

    def continues(self, call: Call, following: Sequence[Call]) -> bool:
        """Whether the next arrival is the same call again, and not the one that completes it."""
        is_same = bool(following) and (pairing(following[0]), following[0].site) == (pairing(call), call.site)
        return is_same and (len(self._missing(call)) > 1 or call.op.kind == "destroy")

    def changes(self) -> dict[int, Place]:
        now = {rank: self._place(call) for rank, call in self._latest.items()}
        changed = {rank: place for rank, place in now.items() if place != self._shown.get(rank)}
        self._shown = now
        return changed

    def caption(self, run: Sequence[Call]) -> str:
        call = run[-1]
        who = phrases.sentence(phrases.ranks((one.rank for one in run), "reaches", "reach"))
        text = f"{who} {_name(call)} at {phrases.place(call.site.frames)}."
        if other := self._rival(call):
            return f"{text} It is paired with a different call: rank {other.rank}'s {_name(other)}."
        if missing := self._missing(call):
            needed = "a matching " + {"send": "recv", "recv": "send"}.get(call.op.kind, "call")
            return f"{text} That needs {needed} from {phrases.ranks(missing)}."
        partners = self._partners(call)
        return f"{text} The calls of {phrases.ranks([call.rank, *partners])} pair up." if partners else text

    def _partners(self, call: Call) -> list[int]:
        op = call.op
        if op.kind == "destroy" or call.rank not in op.group.members:
            return []
        peer = call.source if op.peer is None else op.peer
        wanted = [peer] if op.kind in P2P_KINDS and peer is not None else op.group.members
        return [rank for rank in self._latest if rank != call.rank and rank in wanted]

    def _missing(self, call: Call) -> list[int]:
        return [rank for rank in self._partners(call) if rank not in self._made[pairing(call)]]

    def _rival(self, call: Call) -> Call | None:
        made = self._made[pairing(call)]
        others = (made[rank] for rank in self._partners(call) if rank in made)
        return next((other for other in others if _essence(other) != _essence(call)), None)

    def _place(self, call: Call | None) -> Place:
        if call is None:
            return Place("plain", "", "starting", None)
        frame = next((one for one in reversed(call.site.frames) if one.user), None)
        name, missing = _short_name(call), self._missing(call)
        if other := self._rival(call):
            made = self._made[pairing(call)].values()
            is_usual = 2 * sum(_essence(one) == _essence(call) for one in made) > len(made)
            met = f"{'another ' * (_short_name(other) == name)}{_short_name(other)}"
            return Place("warn" if is_usual else "bad", name, f"meets {met}", frame)
        if not missing:
            return (
                Place("good", name, "paired", frame)
                if self._partners(call)
                else Place("busy", name, "called", frame)
            )
        # The record shows that a rank did not wait: its call ended, or its next began, before a partner came.
        went_on = min(call.finished or math.inf, self._next_start.get(call, math.inf))
        partners = self._ever_made[pairing(call)]
        if not call.error and went_on < max(partners.get(rank, math.inf) for rank in missing):
            return Place("busy", name, f"is ahead of {phrases.ranks(missing)}", frame)
        return Place("warn", name, f"waits for {phrases.ranks(missing)}", frame)


def _essence(call: Call) -> Hashable:
    op = call.op
    kind = "message" if op.kind in P2P_KINDS else op.kind
    size = sum(map(math.prod, op.shapes))
    return kind, op.group, op.root, op.dtype, op.reduce_op, size, call.site.module


def _short_name(call: Call) -> str:
    return "destroy_process_group" if call.op.kind == "destroy" else call.op.kind


def _name(call: Call) -> str:
    op = call.op
    if op.kind in ("destroy", "init_process_group"):
        return f"`{_short_name(call)}()`"
    notes = [call.site.via and f"inside {call.site.via}", *phrases.particulars(call.site)]
    if not op.group.default and op.kind != "new_group":
        notes.append(f"on {phrases.group(op.group)}")
    return " ".join([f"`{phrases.signature(op)}`", *(note for note in notes if note)])


def _last(report: Report, ranks: Sequence[RankState]) -> Moment:
    changes = {}
    for one in ranks:
        call, waits = one.blocked_in[0] if one.blocked_in else None, Fold((one,)).waiting_for
        state = (waits or "blocked") if call else one.state
        changes[one.worker.rank] = Place(one.tone, _short_name(call) if call else "", state, one.frame)
    is_stuck = report.outcome == "hang"
    return Moment("Nothing moves any more: the job hangs." if is_stuck else "The record ends here.", changes)
