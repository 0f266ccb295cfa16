"""What each rank was doing when the evidence was taken, in words that every view shares."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from hanglab.messages.stacks import activity
from hanglab.model import phrases
from hanglab.model.evidence import Call, Evidence, Frame, Worker
from hanglab.model.report import Report, Wait
from hanglab.views.markup import Html, chip, join, tag

Tone = Literal["good", "busy", "warn", "bad", "plain"]
SYMBOLS: dict[Tone, str] = {"good": "✓", "busy": "►", "warn": "■", "bad": "✗", "plain": "○"}

# Up to this many ranks are shown one by one, even when they behave alike.
FEW_RANKS = 4
_LONGEST_NAME = 31


@dataclass(frozen=True)
class RankState:
    worker: Worker
    tone: Tone
    state: str  # "blocked in barrier", "raised KeyError", "exited 0"
    frame: Frame | None  # the innermost line of the user's code
    blocked_in: tuple[Call, ...]
    waits: tuple[Wait, ...]
    suspect: bool

    @property
    def place(self) -> str:
        return phrases.place([self.frame]) if self.frame else ""

    @property
    def likeness(self) -> Hashable:
        return self.state, self.frame, self.suspect


@dataclass(frozen=True)
class Fold:
    """Ranks that behave alike. The first stands for all."""

    members: tuple[RankState, ...]

    @property
    def first(self) -> RankState:
        return self.members[0]

    @property
    def ranks(self) -> list[int]:
        return [member.worker.rank for member in self.members]

    @property
    def name(self) -> str:
        """Fits a column or a box, however scattered the ranks are."""
        whole = phrases.ranks(self.ranks)
        if len(whole) <= _LONGEST_NAME:
            return whole
        counted = f"{len(self.members):,} ranks: {phrases.numbers(self.ranks)}"
        return counted[: counted.rindex(",", 0, _LONGEST_NAME - 4)] + ", ..."

    @property
    def waiting_for(self) -> str:
        """Such as "waits for ranks 1-3"; empty if diagnosis named nobody."""
        waits = {id(wait): wait for member in self.members for wait in member.waits}.values()
        awaited = {rank for wait in waits for rank in wait.waits_for}
        if not awaited:
            return ""
        if len(self.members) > 1 and awaited <= set(self.ranks):
            return "wait for one another"
        any_of = "any of " if len(awaited) > 1 and all(wait.any_of for wait in waits) else ""
        return f"{'waits' if len(self.members) == 1 else 'wait'} for {any_of}{phrases.ranks(awaited)}"


def rank_states(report: Report) -> list[RankState]:
    waits: dict[int, list[Wait]] = {}
    for wait in report.waits:
        for rank in wait.ranks:
            waits.setdefault(rank, []).append(wait)
    root_cause = report.findings[0] if report.findings else None
    suspects = set(root_cause.ranks) if root_cause and root_cause.severity == "error" else set()
    if len(report.evidence.workers) > 1 and suspects >= {worker.rank for worker in report.evidence.workers}:
        suspects = set()  # A mark on every rank tells nothing.
    return [
        _state_of(worker, tuple(waits.get(worker.rank, ())), worker.rank in suspects)
        if report.evidence.is_supervised
        else _seen_from_outside(
            report.evidence, worker, tuple(waits.get(worker.rank, ())), worker.rank in suspects
        )
        for worker in report.evidence.workers
    ]


def _seen_from_outside(
    evidence: Evidence, worker: Worker, waits: tuple[Wait, ...], suspect: bool
) -> RankState:
    """From its dump or its stack, neither of which says whether it has ended."""
    if waits or worker.suspended:
        return _state_of(worker, waits, suspect)
    frame = _own_frame(worker.stack)
    if not worker.threads:
        return RankState(worker, "plain", "not waiting for another rank", None, (), (), suspect)
    doing = activity(worker.stack, evidence.own_line(worker.stack))
    if worker.is_moving:
        return RankState(worker, "busy", "running", frame, (), (), suspect)
    return RankState(
        worker, "warn" if doing.is_waiting_for_ranks else "busy", str(doing), frame, (), (), suspect
    )


def _state_of(worker: Worker, waits: tuple[Wait, ...], suspect: bool) -> RankState:
    # A rank that its launcher stopped is shown where it stood: the stop is not its own doing.
    if worker.raised or (worker.ended is not None and not worker.torn_down):
        frame = _own_frame(worker.stack) if worker.raised or worker.left_early else None
        return RankState(worker, fate_tone(worker), phrases.fate(worker), frame, (), (), suspect)
    if worker.suspended and worker.ended is None:
        return RankState(worker, "plain", "suspended", _own_frame(worker.stack), (), (), suspect)
    blocked_in = _blocked_in(worker, waits)
    if not blocked_in:
        state = "not waiting for another rank" if worker.ended is None else phrases.fate(worker)
        return RankState(worker, fate_tone(worker), state, _own_frame(worker.stack), (), (), suspect)
    call = blocked_in[0]
    stack = next((thread.stack for thread in worker.threads if thread.state == "waiting"), ())
    frame = _own_frame(stack) or _own_frame(call.site.frames)
    return RankState(worker, "warn", f"blocked in {phrases.name(call)}", frame, blocked_in, waits, suspect)


def _blocked_in(worker: Worker, waits: Sequence[Wait]) -> tuple[Call, ...]:
    """One call a thread.

    A thread inside DDP lists every call that torch waits for in C++, old ones too. Diagnosis knows which
    of them holds it up; where it has not said, the newest does.
    """
    if waits:
        slots = [(wait.call.op, wait.call.seq) for wait in waits]
        found = [next((c for c in reversed(worker.calls) if (c.op, c.seq) == slot), None) for slot in slots]
    else:
        newest = [max(one.waits) for one in worker.threads if one.state == "waiting" and one.waits]
        found = [next((c for c in reversed(worker.calls) if c.index == index), None) for index in newest]
    return tuple(call for call in found if call)


def _own_frame(stack: Sequence[Frame]) -> Frame | None:
    return next((frame for frame in reversed(stack) if frame.user), None)


def fate_tone(worker: Worker) -> Tone:
    if worker.raised or (worker.vanished and not worker.torn_down):
        return "bad"
    if worker.ended is None:
        return "busy"
    if worker.torn_down or worker.exit_code is None:
        return "plain"
    return "bad" if worker.exit_code else "good"


def folds(everyone: Iterable[RankState], likeness: Callable[[RankState], Hashable]) -> list[Fold]:
    alike: dict[Hashable, list[RankState]] = {}
    for one in everyone:
        alike.setdefault(likeness(one), []).append(one)
    return [Fold(tuple(members)) for members in alike.values()]


def folds_if_many(everyone: Sequence[RankState], likeness: Callable[[RankState], Hashable]) -> list[Fold]:
    return folds(everyone, id if len(everyone) <= FEW_RANKS else likeness)


def most_telling(every: Sequence[Fold], most: int) -> tuple[list[Fold], list[int]]:
    """Up to `most` folds, in rank order, and the ranks left out.

    The largest fold shows what is normal. Then come suspects, failures, and the ranks that others wait for.
    """
    if len(every) <= most:
        return list(every), []
    waits = {id(wait): wait for fold in every for member in fold.members for wait in member.waits}
    awaited = {rank for wait in waits.values() for rank in wait.waits_for}
    largest = max(every, key=lambda fold: len(fold.members))

    def dullness(fold: Fold) -> tuple[bool, ...]:
        first = fold.first
        return fold is not largest, not first.suspect, first.tone != "bad", awaited.isdisjoint(fold.ranks)

    ordered = sorted(every, key=dullness)
    left_out = [rank for fold in ordered[most:] for rank in fold.ranks]
    return sorted(ordered[:most], key=lambda fold: fold.first.worker.rank), left_out


def name_html(fold: Fold) -> Html:
    return join(tag("b", fold.name), chip("suspect", "bad") if fold.first.suspect else None)


def state_html(tone: Tone, state: str) -> Html:
    return tag("b", f"{SYMBOLS[tone]} {state}", cls=f"toned {tone}")
