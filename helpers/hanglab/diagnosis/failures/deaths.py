"""Separates the ranks that failed by themselves from those that failed because of them."""

import re
import signal
from collections import defaultdict

from hanglab.diagnosis.explanation import Explanation, explain, innermost, quote
from hanglab.messages import error_texts, lines, remedies
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import Evidence, Raised, Worker

_COMMUNICATING_CODE = re.compile(r"/torch/(distributed/|nn/parallel/|autograd/|futures/|_ops\.py)")
LONGEST_MESSAGE = 240
SHORTEST_WATCHDOG = 1.0  # seconds; the watchdog reports a GPU's own error sooner than this


def has_failed(worker: Worker) -> bool:
    return not worker.torn_down and bool(worker.raised or worker.exit_code or worker.vanished)


def has_left(worker: Worker) -> bool:
    """It is done with torch.distributed, of its own accord."""
    if has_failed(worker):
        return False
    destroyed = bool(worker.calls) and worker.calls[-1].op.kind == "destroy"
    return destroyed or (worker.ended is not None and not worker.torn_down)


def is_victim(worker: Worker) -> bool:
    """It failed in communication, which says that something else went wrong first."""
    if not has_failed(worker):
        return False
    if worker.raised and lost_a_peer(worker.raised):
        return True
    if _was_ended_by_watchdog(worker):
        return True
    last = next((call for call in reversed(worker.calls) if call.op.kind != "destroy"), None)
    return bool(last and last.error and error_texts.LOST_A_PEER.search(last.error))


def _was_ended_by_watchdog(worker: Worker) -> bool:
    """Where its output was not recorded, an abort in the middle of a long wait is the sign."""
    if worker.exit_code != -signal.SIGABRT and not worker.vanished:
        return False
    if lines.WORK_TIMEOUT.search(worker.stderr):
        return True
    was_waiting = worker.still_for >= SHORTEST_WATCHDOG and any(one.waits for one in worker.threads)
    return was_waiting and not worker.vanished and not lines.NATIVE.search(worker.stderr)


def lost_a_peer(error: Raised) -> bool:
    """A download or a DataLoader can time out too, so the words alone don't show it."""
    place = error.stack[-1].file if error.stack else ""
    in_communication = error_texts.NAMES_A_BACKEND.search(error.message) or _COMMUNICATING_CODE.search(place)
    from_torch = error.type.startswith("Dist") or (error.type == "RuntimeError" and in_communication)
    return bool(from_torch and error_texts.LOST_A_PEER.search(error.message))


def timed_out(worker: Worker) -> bool:
    if worker.raised:
        return bool(error_texts.TIMED_OUT.search(worker.raised.message))
    return bool(lines.WORK_TIMEOUT.search(worker.stderr))


def time_of_failure(worker: Worker) -> float:
    return worker.raised.time if worker.raised else worker.ended or 0.0


def explain_deaths(evidence: Evidence, dead: list[Worker]) -> list[Explanation]:
    """One explanation for each distinct way in which `dead` ranks died, the earliest first."""
    alike: defaultdict[tuple[str, str], list[Worker]] = defaultdict(list)
    for worker in sorted(dead, key=time_of_failure):
        alike[phrases.fate(worker), phrases.place(worker.stack)].append(worker)
    return [_explain_death(evidence, workers, dead) for workers in alike.values()]


def _explain_death(evidence: Evidence, workers: list[Worker], dead: list[Worker]) -> Explanation:
    first, who = workers[0], [worker.rank for worker in workers]
    place = phrases.place(first.stack)
    if first.raised:
        cause = Cause.RANK_RAISED
        text = shorten(first.raised.message)
        message = f"{phrases.ranks(who)} raised {first.raised.type} at {place}" + (
            f": {text}" if text else "."
        )
    elif first.vanished:
        cause, message = Cause.RANK_KILLED, f"{phrases.ranks(who)} died without a word; last seen at {place}."
    elif (first.exit_code or 0) < 0:
        cause = Cause.RANK_KILLED
        message = f"{phrases.ranks(who, 'was', 'were')} {phrases.fate(first)}; last seen at {place}."
    else:
        where = (
            f" at {place}"
            if first.left_early
            else f"; last seen at {place}"
            if innermost(first.stack)
            else ""
        )
        cause, message = Cause.RANK_RAISED, f"{phrases.ranks(who)} {phrases.fate(first)}{where}."

    told = [f"{phrases.ranks(who)}: {quote(evidence, first.stack)}"] if innermost(first.stack) else []
    culprits = set(dead)
    if victims := [one.rank for one in evidence.workers if is_victim(one) and one not in culprits]:
        told.append(f"{phrases.ranks(victims)} failed afterwards, on losing a peer")
    if stopped := [one.rank for one in evidence.workers if one.torn_down]:
        told.append(f"{phrases.ranks(stopped, 'was', 'were')} then stopped by the launcher")
    bystanders = [one for one in evidence.workers if one not in culprits and not has_left(one)]
    return explain(
        cause,
        message,
        who,
        {one.rank: one.stack for one in (*bystanders, *workers)},
        told,
        fix=remedies.remedy(first.raised.message if first.raised else ""),
    )


def shorten(message: str, longest: int = LONGEST_MESSAGE) -> str:
    line = " ".join(message.split())
    if len(line) <= longest:
        return line
    sentences, stop, _ = line[:longest].rpartition(". ")
    return f"{sentences}." if stop else f"{line[:longest]}..."
