"""Says why ranks diverged, and which of them to suspect.

The calls show that two sides differ, not which is right. Numbers decide where they can; otherwise the
source around the calls does, and the ranks' own earlier behaviour. Where nothing does, all are named.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hanglab.diagnosis.calls.divergence import (
    Side,
    earlier_divergence,
    follows_habit,
    is_earlier_layer,
    made_before,
    went_round,
)
from hanglab.diagnosis.explanation import Explanation, describe_call, explain, innermost, quote, trait_of
from hanglab.diagnosis.ledger import Ledger, difference, for_different_modules
from hanglab.diagnosis.script import Script, comes_first, diverging_frames
from hanglab.diagnosis.sides import minority
from hanglab.model import phrases
from hanglab.model.causes import Cause, Trait
from hanglab.model.evidence import Call, Frame, Raised, Via

_OF_A_SKIPPED_CALL = (Cause.COLLECTIVE_MISMATCH, Cause.DIVERGENT_BRANCH)


@dataclass(frozen=True)
class Reason:
    """Why the ranks diverged: `maker` made a call that the other side did not."""

    cause: Cause
    maker: Side
    suspect: Side
    text: str = ""
    clue: Frame | None = None
    certain: bool = True
    fix: str | None = None


def explain_divergence(
    ledger: Ledger, script: Script, ended_as: Sequence[Side], remark: str = ""
) -> Explanation:
    earlier = earlier_divergence(ledger, script, ended_as)
    sides = sorted(earlier or ended_as, key=lambda side: -len(side.ranks))
    why = _find_reason(ledger, script, sides[0], sides[1]) if len(sides) == 2 else None
    evidence = ledger.evidence
    lines = [_describe(ledger, side) for side in sides]
    if why and why.clue:
        lines.append(f"the ranks go different ways at {quote(evidence, [why.clue])}")
    if earlier:
        lines += [f"later, {_describe(ledger, side)}" for side in ended_as]

    calls = [side.call for side in sides if side.call]
    across_groups = len({call.op.group for call in calls}) > 1
    cause = why.cause if why else Cause.CROSS_GROUP_ORDER if across_groups else Cause.COLLECTIVE_MISMATCH
    everyone = [rank for side in sides for rank in side.ranks]
    suspects = minority([side.ranks for side in sides]) or (why.suspect.ranks if why else everyone)
    if why and (why.suspect.left or _in_flight(why.suspect)):
        suspects = why.suspect.ranks
    # A call inside a helper says less than the line from which the ranks went to different helpers.
    callers = diverging_frames(sides[0].frames, sides[-1].frames) if len(sides) == 2 else None
    called_from = [(rank, at) for side, at in zip(sides, callers or (), strict=False) for rank in side.ranks]
    errors = [(side.ranks[0], _in_flight(side)) for side in sides]
    raised_at = [(rank, frame) for rank, error in errors if error and (frame := innermost(error.stack))]
    decided_at = [(rank, why.clue) for rank in suspects] if why and why.clue else []
    hidden = cause == Cause.COLLECTIVE_MISMATCH and any(call.site.via for call in calls)
    unanswered = [why.maker.call] if why and why.maker.call else calls
    trait = trait_of(unanswered) if cause in _OF_A_SKIPPED_CALL else None
    return explain(
        cause,
        f"{_message(sides, why, across_groups, noticed_later=bool(earlier))} {remark}".rstrip(),
        suspects,
        {rank: side.frames for side in sides for rank in side.ranks},
        lines,
        certain=why.certain if why else True,
        divergence=[call for side in sides for call in side.calls],
        also_at=[*raised_at, *decided_at, *called_from],
        fix=why.fix if why else None,
        trait=trait or (Trait.MADE_BY_A_LIBRARY if hidden else None),
    )


def _find_reason(ledger: Ledger, script: Script, one: Side, other: Side) -> Reason | None:
    for handler, rest in ((one, other), (other, one)):
        if (error := _in_flight(handler)) and not _in_flight(rest):
            reason = (
                f"{phrases.sentence(phrases.ranks(handler.ranks))} got there while handling {error.type} "
                f"({error.message}), raised at {phrases.place(error.stack)}."
            )
            return Reason(Cause.SWALLOWED_EXCEPTION, rest, handler, reason, innermost(error.stack))
    if script.are_alternatives(one.frames, other.frames):
        return None
    orders = [(maker, rest, maker.call) for maker, rest in ((one, other), (other, one)) if maker.call]
    for maker, rest, call in orders:
        if rest.call and rest.call.site.via is Via.JOIN and call.site.via is None:
            reason = "On a rank that has run out of batches, Join makes DDP's collectives, but not your own."
            fix = "Move your own collectives out of the Join block, or give the ranks equal numbers of steps."
            return Reason(Cause.UNEVEN_BATCHES, maker, maker, reason, fix=fix)
    if guarded := _only([_rank_guard(ledger, script, *order) for order in orders]):
        return guarded
    if unreduced := _only([_unreduced_step(ledger, script, *order) for order in orders]):
        return unreduced
    for was_due in (
        lambda maker, rest, call: rest.left,
        lambda maker, rest, call: went_round(ledger, script, rest, maker),
        lambda maker, rest, call: follows_habit(ledger, call),
        lambda maker, rest, call: comes_first(maker.frames, rest.frames),
        lambda maker, rest, call: is_earlier_layer(maker, rest),
    ):
        due = [order for order in orders if was_due(*order)]
        if len(due) == 1:
            return _skipped(ledger, script, *due[0])
    return None


def _in_flight(side: Side) -> Raised | None:
    return side.calls[0].site.handling if side.calls else None


def _only(candidates: list[Reason | None]) -> Reason | None:
    fitting = list(filter(None, candidates))
    return fitting[0] if len(fitting) == 1 else None


def _rank_guard(ledger: Ledger, script: Script, maker: Side, rest: Side, call: Call) -> Reason | None:
    if made_before(ledger, rest.ranks[0], call):
        return None
    # Around a subgroup's call, a test of membership is what one expects to find.
    guards = [
        block
        for block in script.only_around(maker.frames, rest.frames)
        if block.admits or (block.tests_rank and call.op.group.default)
    ]
    if not guards:
        return None
    suspect = rest if guards[0].admits == "all but one" else maker
    reason = (
        f"Only {phrases.ranks(maker.ranks, 'gets', 'get')} to that call, because of the `if` at "
        f"{phrases.place([guards[0].frame])}, which depends on the rank."
    )
    return Reason(Cause.COLLECTIVE_MISMATCH, maker, suspect, reason, guards[0].frame)


def _unreduced_step(ledger: Ledger, script: Script, maker: Side, rest: Side, call: Call) -> Reason | None:
    if call.site.via is not Via.DDP_BACKWARD or not rest.calls or rest.calls[0].step < call.step:
        return None
    if rest.calls[0].step == call.step and rest.calls[0].site.via == call.site.via:
        return None
    who = phrases.sentence(phrases.ranks(rest.ranks))
    forward = f"the {phrases.ordinal(call.step)} forward"
    forwards = (one.site for one in ledger.workers[call.rank].calls if one.site.via is Via.DDP_FORWARD)
    clue = _way_round(script, maker, rest, since=next((site.frames for site in forwards), ()))
    if clue or rest.calls[0].step > call.step:
        reason = f"{who} skipped the backward of {forward}, which leaves the ranks a step apart."
        return Reason(Cause.DIVERGENT_BRANCH, maker, rest, reason, clue, certain=False)
    reason = f"{who} left a bucket unreduced after {forward}, as when a parameter gets no gradient."
    return Reason(Cause.UNUSED_PARAMETERS, maker, rest, reason, certain=False)


def _skipped(ledger: Ledger, script: Script, maker: Side, rest: Side, call: Call) -> Reason:
    who = phrases.sentence(phrases.ranks(rest.ranks))
    skipped_blocks = script.only_around(maker.frames, rest.frames)
    if rest.left and ledger.workers[rest.ranks[0]].left_early:
        return Reason(Cause.EARLY_EXIT, maker, rest)
    blocks = [block for block in script.around(maker.frames) if block.is_loop or block.swallows_errors]
    if blocks and blocks[-1].swallows_errors:
        reason = (
            f"The call is in a try block, so {phrases.ranks(rest.ranks)} may have swallowed an exception."
        )
        return Reason(Cause.SWALLOWED_EXCEPTION, maker, rest, reason, blocks[-1].frame, certain=False)
    if tries := [block for block in skipped_blocks if block.swallows_errors]:
        reason = (
            f"{who} left the loop early: by an exception that the try block swallowed, or because its data "
            "ran out."
        )
        return Reason(Cause.SWALLOWED_EXCEPTION, maker, rest, reason, tries[-1].frame, certain=False)
    branches = [block for block in skipped_blocks if block.is_branch and not block.tests_rank]
    if not branches and (clue := _early_return(ledger, script, maker, rest)):
        reason = f"{who} seems to have returned early, at {phrases.place([clue])}, and skipped that call."
        return Reason(Cause.DIVERGENT_BRANCH, maker, rest, reason, clue, certain=False)
    if branches and call.site.via and not made_before(ledger, rest.ranks[0], call):
        reason = "No other rank has run that line, and torch makes a collective inside it."
        return Reason(Cause.COLLECTIVE_MISMATCH, maker, maker, reason, branches[-1].frame)
    if blocks and (clue := _way_round(script, maker, rest)):
        return Reason(
            Cause.DIVERGENT_BRANCH, maker, rest, "The ranks took different branches.", clue, certain=False
        )
    if not branches and _is_cut_off_in_backward(ledger, call):
        reason = (
            f"On {phrases.ranks(rest.ranks)}, backward missed that call: its forward did not lead to the "
            "loss."
        )
        return Reason(Cause.DIVERGENT_BRANCH, maker, rest, reason, certain=False)
    if loops := [block for block in skipped_blocks if block.is_loop]:
        return Reason(Cause.UNEVEN_BATCHES, maker, rest, f"{who} ran out of steps first.", loops[-1].frame)
    if branches:
        suspect = rest if made_before(ledger, rest.ranks[0], call) else maker
        return Reason(
            Cause.DIVERGENT_BRANCH, maker, suspect, "The ranks took different branches.", branches[-1].frame
        )
    detours = [block for block in script.only_around(rest.frames, maker.frames) if block.is_branch]
    if rest.call and detours and not detours[-1].tests_rank:
        reason = f"{who} took a branch that {phrases.ranks(maker.ranks)} did not."
        return Reason(Cause.DIVERGENT_BRANCH, rest, rest, reason, detours[-1].frame, certain=False)
    return Reason(Cause.EARLY_EXIT if rest.left else Cause.COLLECTIVE_MISMATCH, maker, rest)


def _is_cut_off_in_backward(ledger: Ledger, call: Call) -> bool:
    """Whether autograd made the call, for a forward whose own calls the other ranks did answer."""
    # A line such as `model(x).sum().backward()` holds the forward too.
    line = ledger.evidence.own_line(call.site.frames) or ""
    is_in_backward = re.match(r"[\w.]*backward\(", line) or (
        call.site.module and call.op.kind == "reduce_scatter"
    )
    return bool(is_in_backward) and call.site.via in (Via.FSDP, Via.FSDP2, Via.FUNCTIONAL, Via.DTENSOR)


def _early_return(ledger: Ledger, script: Script, maker: Side, rest: Side) -> Frame | None:
    """A return between the last call that the others made and the one that they missed."""
    worker = ledger.workers[rest.ranks[0]]
    earlier = [one for one in worker.calls if not rest.calls or one.index < rest.calls[0].index]
    last = earlier[-1].site.frames if earlier else ()
    for depth in reversed(range(1, len(maker.frames))):
        frame, callers = maker.frames[depth], maker.frames[:depth]
        if rest.frames[:depth] == callers and not comes_first(rest.frames, maker.frames):
            continue  # they are still in this function, further down
        was_here = last[:depth] == callers and comes_first(last, maker.frames)
        if returns := script.returns_above(frame, after=last[depth].line if was_here else 0):
            return returns[-1]
    return None


def _way_round(script: Script, maker: Side, rest: Side, since: Sequence[Frame] | None = None) -> Frame | None:
    """A branch or a jump, after `since`, by which a pass of the innermost loop can miss the maker's call."""
    blocks = script.around(maker.frames)
    loops = [position for position, block in enumerate(blocks) if block.is_loop]
    if not loops:
        return None
    loop = blocks[loops[-1]]
    line, after = loop.line_of(maker.frames), loop.line_of(since or ())
    branches = [block.frame for block in blocks[loops[-1] :] if block.is_branch]
    jumped = loop.line_of(rest.frames) <= line or since is None  # further down the same pass, it did not jump
    return next(iter(branches + (loop.ways_past(line, after) if jumped else [])), None)


def _describe(ledger: Ledger, side: Side) -> str:
    if side.call:
        call = side.call
        position = f"call {call.seq + 1} on {phrases.group(call.op.group)}"
        return f"{describe_call(ledger.evidence, side.ranks, call)}, {position}"
    where = f" at {quote(ledger.evidence, side.frames)}" if side.frames else ""
    return f"{phrases.ranks(side.ranks)}: left the job{where}"


def _doing(side: Side, *, with_group: bool, with_step: bool) -> str:
    if not side.call:
        return f"{phrases.ranks(side.ranks)} left the job without it"
    is_named = with_group or side.call.op.group.mesh_dimension
    group = f" on {phrases.group(side.call.op.group)}" if is_named else ""
    if with_step:
        is_ddp = side.call.site.via in (Via.DDP_FORWARD, Via.DDP_BACKWARD)
        group += (
            f" for the {phrases.step_of(side.call)}"
            if is_ddp
            else f" after training {side.call.step:,} times"
        )
    return (
        f"{phrases.ranks(side.ranks)} called {phrases.name(side.call)}{group} at {phrases.place(side.frames)}"
    )


def _message(sides: Sequence[Side], why: Reason | None, across_groups: bool, *, noticed_later: bool) -> str:
    ordered = sorted(sides, key=lambda side: (side.left, why is not None and side is not why.maker))
    look_alike = (
        len({side.frames for side in sides}) == 1 and len({s.call and s.call.step for s in sides}) > 1
    )
    first, *rest = [_doing(side, with_group=across_groups, with_step=look_alike) for side in ordered[:3]]
    parts = [f"{first}, but {' and '.join(rest)}."]
    if why:
        parts.append(why.text)
    elif across_groups:
        parts.append("Each waits for a rank that is blocked in the other group.")
    elif len(sides) == 2 and sides[0].call and sides[1].call:
        what = difference(sides[0].call.op, sides[1].call.op)
        if what and what != "kind":
            parts.append(f"The two were paired with each other, and differ in {what.replace('-', ' ')}.")
    calls = [side.call for side in sides if side.call]
    if for_different_modules(calls) and not across_groups and not difference(calls[0].op, calls[1].op):
        parts.append("The modules have the same size, so the calls went through, and mixed their tensors.")
    if noticed_later:
        parts.append(
            "These calls were paired with each other and went through, so the trouble showed only later."
        )
    return " ".join(filter(None, parts))
