"""Follows the waits in Flight Recorder dumps, across groups, to the ranks that started them."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.calls.arguments import explain_arguments, sides_of
from hanglab.diagnosis.explanation import Explanation, explain
from hanglab.diagnosis.queues import Queues
from hanglab.diagnosis.sides import suspects_among
from hanglab.diagnosis.waiting import wait_cycles
from hanglab.messages import lines
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import P2P_KINDS, Call, Evidence, Frame
from hanglab.model.report import Wait

# A few ranks without a dump have died or frozen. More than this share were just not collected.
MOST_MISSING = 0.25
MOST_PIVOTS = 4
_NO_STACK = "If the job is still there, `hanglab attach` shows what each rank is doing."


def explain_queues(analysis: Analysis) -> Explanation | None:
    queues, evidence = analysis.queues, analysis.evidence
    return (
        _explain_mismatch(analysis)
        or _explain_origins(queues, evidence, queues.waits)
        # An overtaken call need not hold its rank up.
        or _explain_origins(queues, evidence, queues.firm_waits)
        or _explain_cycle(queues)
        or _explain_unseen(queues)
        or _explain_stall(queues)
    )


def _explain_mismatch(analysis: Analysis) -> Explanation | None:
    queues = analysis.queues
    waited = sorted((wait.call for wait in queues.waits), key=lambda call: call.started)
    for group, seq in dict.fromkeys(
        (call.op.group, call.seq) for call in waited if call.op.kind not in P2P_KINDS
    ):
        calls = [call for call in queues.calls[group, seq] if call.index >= 0]
        sides = sides_of(calls)
        if len(sides) < 2:
            continue
        if len({call.op.kind for call in calls}) == 1:
            return explain_arguments(analysis.ledger, calls)
        told = [f"{phrases.ranks(call.rank for call in side)} called {_located(side[0])}" for side in sides]
        return explain(
            Cause.COLLECTIVE_MISMATCH,
            f"As call {seq + 1:,} on {phrases.group(group)}, {told[0]}, but {' and '.join(told[1:3])}.",
            (call.rank for call in suspects_among(sides)),
            {call.rank: call.site.frames for call in calls},
            told,
            divergence=calls,
        )
    return None


def _explain_origins(queues: Queues, evidence: Evidence, waits: Sequence[Wait]) -> Explanation | None:
    """The ranks that others wait for, and that wait for nobody."""
    awaited = {rank for wait in waits for rank in wait.waits_for}
    origins = awaited - {rank for wait in waits for rank in wait.ranks} - set(evidence.unread_ranks)
    size = evidence.world_size or 0
    if size - len(queues.workers) - len(evidence.unread_ranks) > max(MOST_MISSING * size, 1):
        origins &= queues.workers.keys()
    if not origins:
        return None
    direct = sorted(
        (wait for wait in waits if origins.intersection(wait.waits_for)), key=lambda wait: -len(wait.ranks)
    )
    behind, silent = origins & queues.left_behind.keys(), origins - queues.workers.keys()
    idle, first = origins - behind - silent, direct[0]
    reasons = {
        "had no call to wait for, and never made the next one.": idle,
        "never finished calls that other ranks did, as when a GPU fails or stalls.": behind,
        "left no dump, as when a process has died or is frozen.": silent,
    }
    told = [
        f"{phrases.ranks(first.ranks, 'waits', 'wait')} in {_located(first.call)}, {_position(first.call)}."
    ]
    told += [f"{phrases.ranks(who)} {reason}" for reason, who in reasons.items() if who]
    waiting = {rank for wait in direct for rank in wait.ranks}
    if queued := {rank for wait in queues.waits for rank in wait.ranks} - waiting - origins:
        told.append(f"{phrases.ranks(queued, 'waits', 'wait')} only for ranks that wait in turn.")
    message = f"The waits lead to {phrases.ranks(origins)}. " + " ".join(map(phrases.sentence, told))
    last = {rank: queues.workers[rank].calls[-1] for rank in sorted(idle) if queues.workers[rank].calls}
    details = [f"rank {rank}: its last call was {_located(call)}" for rank, call in last.items()]
    details += [
        f"rank {rank}: did not finish {_located(call)}, {_position(call)}"
        for rank, call in sorted(queues.left_behind.items())
        if rank in behind
    ]
    return explain(
        Cause.ABSENT_RANK,
        message,
        origins,
        _stacks(direct) | {rank: call.site.frames for rank, call in last.items()},
        [*details[:4], *map(_described, direct)],
        certain=False,
    )


def _explain_cycle(queues: Queues) -> Explanation | None:
    waits = queues.firm_waits
    cycle = next(iter(wait_cycles(waits)), None)
    if not cycle:
        return None
    within = [wait for wait in waits if cycle.intersection(wait.ranks) and wait.waits_for]
    if pivot := _pivot(within):
        others = {rank for wait in within for rank in wait.ranks} - set(pivot.ranks)
        message = (
            f"Every circle of waits goes through {_described(pivot)}. "
            f"{phrases.sentence(phrases.ranks(others))} "
            "wait for that rank, or for ranks that do."
        )
        return explain(
            Cause.COLLECTIVE_MISMATCH,
            message,
            pivot.ranks,
            _stacks(within),
            map(_described, within),
            certain=False,
            divergence=[wait.call for wait in within],
        )
    of_messages = all(wait.call.op.kind in P2P_KINDS for wait in within)
    sides = [wait.ranks for wait in within]
    return explain(
        Cause.SEND_RECV_CYCLE if of_messages else Cause.CROSS_GROUP_ORDER,
        f"{phrases.ranks(cycle)} wait for each other in a circle: {'; '.join(map(_described, within[:3]))}.",
        suspects_among(sides),
        _stacks(within),
        map(_described, within),
        certain=False,
        divergence=[wait.call for wait in within],
    )


def _pivot(within: Sequence[Wait]) -> Wait | None:
    """The one rank without which nobody would wait in a circle, if there is just one."""
    lone = sorted((wait for wait in within if len(wait.ranks) == 1), key=lambda wait: -len(wait.waits_for))
    if len(within) < 3 or not lone or len(lone[0].waits_for) < 2:
        return None
    breaking = [
        one for one in lone[:MOST_PIVOTS] if not _has_circle([wait for wait in within if wait is not one])
    ]
    return breaking[0] if len(breaking) == 1 else None


def _has_circle(waits: Sequence[Wait]) -> bool:
    order = TopologicalSorter[object]()
    for number, wait in enumerate(waits):
        order.add(("wait", number), *wait.waits_for)
        for rank in wait.ranks:
            order.add(rank, ("wait", number))
    try:
        order.prepare()
    except CycleError:
        return True
    return False


def _explain_unseen(queues: Queues) -> Explanation | None:
    waits = [wait for wait in queues.waits if set(wait.waits_for) - queues.workers.keys()]
    if not waits:
        return None
    unseen = {rank for wait in waits for rank in wait.waits_for} - queues.workers.keys()
    message = (
        f"Every rank that has a dump waits, and the waits lead to {phrases.ranks(unseen)}, whose dumps are "
        "missing or damaged."
    )
    fix = f"Gather the dumps of every node, and pass them all. {_NO_STACK}"
    return explain(
        Cause.TOO_LITTLE_EVIDENCE, message, (), _stacks(waits), map(_described, waits), certain=False, fix=fix
    ).as_warning()


def _explain_stall(queues: Queues) -> Explanation | None:
    """Every member has begun the call, so the delay lies below it."""
    stalled = [wait for wait in queues.firm_waits if not wait.waits_for]
    if not stalled:
        return None
    who = {rank for wait in stalled for rank in wait.ranks}
    call = stalled[0].call
    message = (
        f"Every member had begun {_located(call)}, {_position(call)}, and it had not finished when the dumps "
        f"were written. If the job was stuck then, the fault is in a GPU or a link of {phrases.ranks(who)}."
    )
    return explain(
        Cause.STALLED_TRANSPORT, message, who, _stacks(stalled), map(_described, stalled), certain=False
    )


def nothing_unfinished(analysis: Analysis) -> Explanation | None:
    if analysis.waits or analysis.log.failures or analysis.log.all(lines.RAISED):
        return None
    message = "No rank in these dumps was waiting in a call. If the job was stuck, it was stuck elsewhere."
    fix = f"The recorder misses gloo's sends and receives, and waits outside torch.distributed. {_NO_STACK}"
    return explain(Cause.TOO_LITTLE_EVIDENCE, message, (), {}, (), certain=False, fix=fix).as_warning()


def _located(call: Call) -> str:
    name = call.op.kind if call.index < 0 or not call.op.shapes else phrases.signature(call.op)
    return name + (f" at {phrases.place(call.site.frames)}" if call.site.frames else "")


def _position(call: Call) -> str:
    number = "" if call.op.kind in P2P_KINDS else f"call {call.seq + 1:,} "
    return f"{number}on {phrases.group(call.op.group)}"


def _described(wait: Wait) -> str:
    whom = f", waiting for {phrases.ranks(wait.waits_for)}" if wait.waits_for else ""
    return f"{phrases.ranks(wait.ranks)} in {_located(wait.call)}, {_position(wait.call)}{whom}"


def _stacks(waits: Sequence[Wait]) -> dict[int, Sequence[Frame]]:
    return {rank: wait.call.site.frames for wait in waits for rank in wait.ranks}
