"""Waits outside torch.distributed: for a file lock, a DataLoader worker or a thread."""

from collections.abc import Sequence
from pathlib import PurePath

from hanglab.diagnosis.explanation import Explanation, explain, innermost, quote
from hanglab.messages import stacks
from hanglab.messages.stacks import Activity, Doing
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import Evidence, Frame, Thread, Worker


def activity(evidence: Evidence, thread: Thread) -> Activity:
    if thread.lock:
        return Activity(Doing.LOCK)
    return stacks.activity(thread.stack, evidence.own_line(thread.stack))


def lock_holder(evidence: Evidence, worker: Worker, thread: Thread) -> Worker | None:
    """The rank that holds the lock for which `thread` waits without limit."""
    if not thread.lock or not thread.lock.is_endless:
        return None
    holders = (one for one in evidence.workers if (one.host, one.pid) == (worker.host, thread.lock.holder))
    return next((one for one in holders if one.ended is None), None)


def is_locked_out(evidence: Evidence, worker: Worker, thread: Thread) -> bool:
    """Only the holder's going on can end this wait: no side thread of its own code could release the lock."""
    holder = lock_holder(evidence, worker, thread)
    return bool(
        holder and not any(one.state == "bystander" and innermost(one.stack) for one in holder.threads)
    )


def is_starved(worker: Worker) -> bool:
    """A thread of the user's has died, and all that are left wait for one."""
    has_died = any(innermost(error.stack) for error in worker.lost_threads)
    states = {
        thread.state for thread in worker.threads if thread.state != "bystander" or innermost(thread.stack)
    }
    is_expecting = any(call.finished is None and not call.site.via for call in worker.pending)
    return has_died and states == {"parked"} and not is_expecting


def explain_lock(evidence: Evidence, waiting: Sequence[Worker]) -> Explanation | None:
    """`waiting` are the ranks that wait in a call."""
    locked = [
        (worker, thread, holder)
        for worker in evidence.workers
        for thread in worker.threads
        if (holder := lock_holder(evidence, worker, thread))
        and (holder in waiting or any(lock_holder(evidence, holder, one) for one in holder.threads))
    ]
    if not locked:
        return None
    _, thread, holder = locked[0]
    waiters = {one.rank: its.stack for one, its, theirs in locked if theirs is holder}
    assert thread.lock
    name = f" on {PurePath(thread.lock.path).name}" if thread.lock.path else ""
    message = (
        f"{phrases.ranks(waiters, 'waits', 'wait')} at {phrases.place(thread.stack)} for a file lock{name}. "
        f"Rank {holder.rank} holds that lock, and is {activity(evidence, holder.threads[0])} at "
        f"{phrases.place(holder.stack)}, so neither can go on."
    )
    lines = [
        f"rank {holder.rank}: {quote(evidence, holder.stack)}",
        f"{phrases.ranks(waiters)}: {quote(evidence, thread.stack)}",
    ]
    places = {holder.rank: holder.stack} | waiters
    return explain(Cause.LOCK_HELD, message, [holder.rank], places, lines, certain=evidence.is_supervised)


def held_up_by(evidence: Evidence, worker: Worker, thread: Thread) -> tuple[str, Frame | None]:
    """A sentence on what lies behind the thread's wait, if anything is known, and the line that it names."""
    doing = activity(evidence, thread).doing
    if doing is Doing.LOADER:
        for child in worker.children:
            if frame := innermost(_in_loader(child.stack)):
                return f"Its DataLoader worker, process {child.pid}, is at {quote(evidence, [frame])}.", frame
    if thread.lock and thread.lock.holder:
        return f"Process {thread.lock.holder} holds the lock on {thread.lock.path}.", None
    if doing is Doing.THREAD:
        others = [one for one in worker.threads if one is not thread and innermost(one.stack)]
        if not others:
            return "No other thread of its own code is alive to end that wait.", None
        return f"Its thread {others[0].name} is at {quote(evidence, others[0].stack)}.", innermost(
            others[0].stack
        )
    return "", None


def _in_loader(stack: Sequence[Frame]) -> Sequence[Frame]:
    """A forked worker's stack begins with its parent's."""
    start = next((place for place, frame in enumerate(stack) if frame.function == "_worker_loop"), len(stack))
    return stack[start:]
