"""Jobs that are late rather than deadlocked: who waits for whom, and where the others are."""

from collections import defaultdict
from collections.abc import Sequence

from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.delays import outside
from hanglab.diagnosis.explanation import Explanation, describe_call, explain, quote
from hanglab.diagnosis.failures.deaths import has_failed, has_left, is_victim, time_of_failure, timed_out
from hanglab.diagnosis.ledger import Ledger, is_collective
from hanglab.messages.stacks import Doing
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import Evidence, Frame, Thread, Worker
from hanglab.model.report import Wait


def _busy(analysis: Analysis) -> list[Worker]:
    """A rank counts if it is not waiting, or if others wait for it while its own calls lack nothing."""
    awaited = {rank for wait in analysis.waits for rank in wait.waits_for}
    waiting = {
        rank for wait in analysis.waits for rank in wait.ranks if wait.waits_for or rank not in awaited
    }
    return [
        worker
        for worker in analysis.evidence.workers
        if not has_failed(worker) and not (has_left(worker) and worker.ended is not None)
        if worker.rank not in waiting or any(thread.state == "running" for thread in worker.threads)
    ]


def _unseen(analysis: Analysis) -> set[int]:
    return {rank for wait in analysis.waits for rank in wait.waits_for} - analysis.ledger.workers.keys()


def explain_lock(analysis: Analysis) -> Explanation | None:
    waiting = {rank for wait in analysis.waits for rank in wait.ranks}
    return outside.explain_lock(analysis.evidence, [analysis.ledger.workers[rank] for rank in waiting])


def explain_unseen(analysis: Analysis) -> Explanation | None:
    if not (unseen := _unseen(analysis)):
        return None
    waits = analysis.waits
    waiting = phrases.ranks((rank for wait in waits for rank in wait.ranks), "waits", "wait")
    message = f"{waiting} for {phrases.ranks(unseen)}, of which hanglab has no record."
    return explain(
        Cause.TOO_LITTLE_EVIDENCE, message, unseen, _stacks(waits), _described(analysis), certain=False
    )


def explain_stall(analysis: Analysis) -> Explanation | None:
    waits = analysis.waits
    if not waits or _busy(analysis) or _unseen(analysis) or not all(map(timed_out, analysis.failed)):
        return None
    call = waits[0].call
    place = phrases.place(call.site.frames)
    message = f"The ranks' calls agree, yet {phrases.name(call)} at {place} did not finish."
    who = [rank for wait in waits for rank in wait.ranks]
    return explain(Cause.STALLED_TRANSPORT, message, who, _stacks(waits), _described(analysis), certain=False)


def explain_straggler(analysis: Analysis) -> Explanation | None:
    ledger, waits, busy = analysis.ledger, analysis.waits, _busy(analysis)
    waiting = {rank for wait in waits for rank in wait.ranks}
    awaited = {rank for wait in waits for rank in wait.waits_for}
    late = [worker for worker in busy if worker.rank in awaited]
    if not late and not _unseen(analysis) and all(map(timed_out, analysis.failed)):
        late = [worker for worker in busy if worker.ended is None]
    if not late:
        return None

    places: defaultdict[str, list[int]] = defaultdict(list)
    for worker in late:
        places[_whereabouts(ledger, worker)].append(worker.rank)
    who = [worker.rank for worker in late]
    thread = _busy_thread(late[0])
    reason, cited = outside.held_up_by(analysis.evidence, late[0], thread)
    state = _state(analysis.evidence, late[0])
    message = f"{phrases.ranks(who, 'was', 'were')} {state} at {phrases.place(_busy_stack(late[0]))}"
    if others := waiting - set(who):
        message += f" while {phrases.ranks(others)} waited. The ranks are not deadlocked with each other."
    else:
        message += ", and no other rank was waiting."
    message = f"{message} {reason}".rstrip()
    lines = [f"{phrases.ranks(ranks)}: {place}" for place, ranks in places.items()] + _described(analysis)
    stacks = _stacks(waits) | {worker.rank: _busy_stack(worker) for worker in late}
    is_inferred = any(not one.raised and not timed_out(one) for one in analysis.failed)
    if is_inferred:
        aborted = phrases.ranks(one.rank for one in analysis.failed)
        lines.append(f"{aborted} aborted during the wait, as NCCL's watchdog does at its timeout")
    also_at = [(late[0].rank, cited)] if cited else []
    return explain(Cause.STRAGGLER, message, who, stacks, lines, certain=not is_inferred, also_at=also_at)


def explain_late_arrival(ledger: Ledger) -> Explanation | None:
    """Ranks that made the right call, after another had given up waiting for them."""
    first = min(filter(is_victim, ledger.evidence.workers), key=time_of_failure, default=None)
    if first is None or not first.raised or not timed_out(first):
        return None
    call = next(
        (one for one in reversed(first.calls) if is_collective(one.op) and not one.site.handling), None
    )
    if call is None:
        return None
    gave_up = call.finished or first.raised.time
    late = [one for one in ledger.collectives[call.op.group][call.seq].values() if one.started > gave_up]
    if not late:
        return None
    who = [one.rank for one in late]
    message = (
        f"{phrases.ranks(who)} reached {phrases.name(call)} at {phrases.place(call.site.frames)} only after "
        f"rank {first.rank} had timed out there, having waited {gave_up - call.started:.1f} s."
    )
    lines = [describe_call(ledger.evidence, [one.rank], one) for one in (call, *late)]
    return explain(Cause.STRAGGLER, message, who, {one.rank: one.site.frames for one in (call, *late)}, lines)


def _state(evidence: Evidence, worker: Worker) -> str:
    if worker.suspended:
        return "suspended"
    if (activity := outside.activity(evidence, _busy_thread(worker))).doing in (Doing.LOADER, Doing.LOCK):
        return str(activity)
    states = {thread.state for thread in worker.threads}
    return "blocked on a lock or a queue" if "parked" in states and "running" not in states else "still busy"


def _stacks(waits: Sequence[Wait]) -> dict[int, Sequence[Frame]]:
    return {rank: wait.call.site.frames for wait in waits for rank in wait.ranks}


def _busy_thread(worker: Worker) -> Thread:
    running = (thread for thread in worker.threads if thread.state == "running")
    return next(running, worker.threads[0] if worker.threads else Thread("MainThread", "running"))


def _busy_stack(worker: Worker) -> tuple[Frame, ...]:
    return _busy_thread(worker).stack or worker.stack


def _whereabouts(ledger: Ledger, worker: Worker) -> str:
    stack = _busy_stack(worker)
    inside = f", inside {stack[-1].function}()" if stack and not stack[-1].user else ""
    return quote(ledger.evidence, stack) + inside


def _described(analysis: Analysis) -> list[str]:
    return [
        describe_call(analysis.evidence, wait.ranks, wait.call)
        + f", waiting for {'any of ' * wait.any_of}{phrases.ranks(wait.waits_for)}" * bool(wait.waits_for)
        for wait in analysis.waits
    ]
