"""Jobs that were ended from outside. What the signal did to the ranks is nobody's fault."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from hanglab.diagnosis.explanation import Explanation, explain, quote
from hanglab.diagnosis.failures.deaths import has_failed, has_left, is_victim, time_of_failure
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import ENDING_SIGNALS, Evidence, Frame, Observed, Stop, Worker

# A scheduler signals the processes of its nodes one by one, so ranks may end before hanglab hears of it.
SPREAD = 2.0
_RAISED_BY_SIGNALS = ("KeyboardInterrupt", "SystemExit", "SignalException")


def before(stop: Stop, evidence: Evidence) -> Evidence:
    """The job as it stood: the ranks that the stop ended count as still running."""
    workers = [_revived(one) if _ended_by(stop, one) else one for one in evidence.workers]
    return replace(evidence, workers=workers, launcher_status=None, stop_reason="interrupted")


def was_over_before(stop: Stop, evidence: Evidence) -> bool:
    """An earlier job of the command, which the stop did not touch."""
    is_over = Observed.EXITS in evidence.observed and evidence.stop_reason == "finished"
    ends = (one.ended is not None and one.ended < stop.time - SPREAD for one in evidence.workers)
    return is_over and not evidence.launcher_status and all(ends)


def _ended_by(stop: Stop, worker: Worker) -> bool:
    if worker.ended is None and not worker.raised:
        return False
    when = time_of_failure(worker)
    if when >= stop.time or worker.torn_down:
        return True
    if when < stop.time - SPREAD or not has_failed(worker):
        return False
    if worker.raised:
        return is_victim(worker) or worker.raised.type in _RAISED_BY_SIGNALS
    return (worker.exit_code or 0) >= 0 or -(worker.exit_code or 0) in ENDING_SIGNALS


def _revived(worker: Worker) -> Worker:
    return replace(worker, ended=None, exit_code=None, raised=None, vanished=False, torn_down=False)


def explain_stop(stop: Stop, evidence: Evidence, stood: Evidence) -> Explanation:
    """`stood` is the evidence from before the stop."""
    stacks = {one.rank: _stack(one, real) for one, real in zip(stood.workers, evidence.workers, strict=True)}
    places: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for worker in stood.workers:
        if not has_left(worker):
            places[_activity(worker), phrases.place(stacks[worker.rank])].append(worker.rank)
    ordered = sorted(places.items(), key=lambda item: -len(item[1]))
    told = [f"{phrases.ranks(who, 'was', 'were')} {doing} at {place}" for (doing, place), who in ordered]
    more = f", and {len(told) - 2} more places" if len(told) > 3 else ""
    where = ", and ".join(told[: 2 if more else 3]) + more
    how = f"was ended from outside by {phrases.signal_name(stop.signal)}" if stop.signal else "was stopped"
    when = (
        "while " + where
        if told
        else "after its ranks had finished"
        if stood.workers
        else "before any rank started"
    )
    lines = [f"{phrases.ranks(who)}: {quote(evidence, stacks[who[0]])}" for _, who in ordered]
    if steps := max((one.calls[-1].step for one in stood.workers if one.calls), default=0):
        lines.append(f"training had reached step {steps:,}")
    running = {rank: stacks[rank] for who in places.values() for rank in who}
    return explain(Cause.STOPPED, f"The job {how} {when}.", (), running, lines).as_warning()


def _stack(stood: Worker, real: Worker) -> Sequence[Frame]:
    sampled = stood.stack if any(frame.user for frame in stood.stack) else ()
    return sampled or real.stack or (stood.calls[-1].site.frames if stood.calls else ())


def _activity(worker: Worker) -> str:
    waits = {index for thread in worker.threads for index in thread.waits}
    call = next((call for call in reversed(worker.pending) if call.index in waits), None)
    return f"in {phrases.name(call)}" if call else "running"
