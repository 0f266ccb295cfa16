"""An exception that ends a thread leaves its rank running, without the calls or the data that it owed."""

from collections.abc import Sequence

from hanglab.diagnosis.explanation import Explanation, describe_call, explain, innermost, quote
from hanglab.diagnosis.failures.deaths import lost_a_peer, shorten
from hanglab.diagnosis.ledger import Ledger
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import Raised, Worker
from hanglab.model.report import Wait


def explain_lost_thread(ledger: Ledger, waits: Sequence[Wait]) -> Explanation | None:
    missed = [
        (error, worker, wait)
        for worker in ledger.evidence.workers
        for error in worker.lost_threads
        for wait in waits
        if worker.rank in wait.waits_for and _was_needed(error, worker, wait)
    ]
    if not missed:
        return None
    error, worker, wait = max(missed, key=lambda one: one[0].time)
    message = (
        f"A thread of rank {worker.rank} died of {error.type} ({shorten(error.message)}) at "
        f"{phrases.place(error.stack)}, and the rank went on without it. "
        f"{phrases.sentence(phrases.ranks(wait.ranks, 'waits', 'wait'))} for that rank in "
        f"{phrases.name(wait.call)} at {phrases.place(wait.call.site.frames)}."
    )
    lines = [
        f"rank {worker.rank}: {quote(ledger.evidence, error.stack)}",
        describe_call(ledger.evidence, wait.ranks, wait.call),
    ]
    stacks = dict.fromkeys(wait.ranks, wait.call.site.frames) | {worker.rank: error.stack}
    fix = "Fix this error. Have the main thread raise a thread's errors again, as Future.result() does."
    return explain(
        Cause.SWALLOWED_EXCEPTION,
        message,
        [worker.rank],
        stacks,
        lines,
        certain=False,
        divergence=[wait.call],
        fix=fix,
    )


def _was_needed(error: Raised, worker: Worker, wait: Wait) -> bool:
    """The thread ran the code that the others wait in, or its rank waits for some thread in vain."""
    if lost_a_peer(error) or not innermost(error.stack):
        return False
    functions = {(frame.file, frame.function) for frame in wait.call.site.frames}
    return any((frame.file, frame.function) in functions for frame in error.stack) or (
        bool(worker.threads) and worker.threads[0].state == "parked"
    )
