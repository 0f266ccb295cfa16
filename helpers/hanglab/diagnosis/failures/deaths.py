"""Separates the ranks that failed by themselves from those that failed because of them."""

import re
import signal
from collections import defaultdict

from hanglab.diagnosis.explanation import Explanation, explain, innermost, quote
from hanglab.model import phrases
from hanglab.model.evidence import Evidence, Raised, Worker

_LOST_A_PEER = re.compile(
    r"Connection (closed|reset|refused)|closed by (remote )?peer|Broken pipe|timed out|Timeout|Failed to recv"
    r"|monitoredBarrier|connectFullMesh|remote process exited|ncclRemoteError|communicator was aborted"
    r"|Detected mismatch between collectives|Socket (closed|unexpectedly closed)|Read error",
    re.IGNORECASE,
)
_NAMES_A_BACKEND = re.compile(r"gloo|nccl|c10d|monitoredBarrier|between collectives", re.IGNORECASE)
_COMMUNICATING_CODE = re.compile(r"/torch/(distributed/|nn/parallel/|autograd/|futures/|_ops\.py)")
# Errors whose text names their cause.
_KNOWN_ERRORS = (
    (re.compile(r"Expected to have finished reduction"), "unused-parameters"),
    (re.compile(r"is not part of group|Group rank \d+ is not part"), "group-rank-mixup"),
    (re.compile(r"address already in use|EADDRINUSE", re.IGNORECASE), "port-in-use"),
    (re.compile(r"DDP expects same model|appears not to match (sizes|strides)"), "model-mismatch"),
)
LONGEST_MESSAGE = 240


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
    if worker.exit_code == -signal.SIGABRT and "Watchdog caught" in worker.stderr:
        return True
    last = next((call for call in reversed(worker.calls) if call.op.kind != "destroy"), None)
    return bool(last and last.error and _LOST_A_PEER.search(last.error))


def lost_a_peer(error: Raised) -> bool:
    """A download or a DataLoader can time out too, so the words alone don't show it."""
    place = error.stack[-1].file if error.stack else ""
    in_communication = _NAMES_A_BACKEND.search(error.message) or _COMMUNICATING_CODE.search(place)
    from_torch = error.type.startswith("Dist") or (error.type == "RuntimeError" and in_communication)
    return bool(from_torch and _LOST_A_PEER.search(error.message))


def known_cause(text: str) -> str | None:
    return next((cause for pattern, cause in _KNOWN_ERRORS if pattern.search(text)), None)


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
        cause = known_cause(first.raised.message) or "rank-raised"
        text = shorten(first.raised.message)
        message = f"{phrases.ranks(who)} raised {first.raised.type} at {place}" + (
            f": {text}" if text else "."
        )
    elif first.vanished:
        cause, message = "rank-killed", f"{phrases.ranks(who)} died without a word; last seen at {place}."
    elif (first.exit_code or 0) < 0:
        cause = "rank-killed"
        message = f"{phrases.ranks(who, 'was', 'were')} {phrases.fate(first)}; last seen at {place}."
    else:
        where = (
            f" at {place}"
            if first.left_early
            else f"; last seen at {place}"
            if innermost(first.stack)
            else ""
        )
        cause, message = "rank-raised", f"{phrases.ranks(who)} {phrases.fate(first)}{where}."

    lines = [f"{phrases.ranks(who)}: {quote(evidence, first.stack)}"] if innermost(first.stack) else []
    culprits = set(dead)
    if victims := [one.rank for one in evidence.workers if is_victim(one) and one not in culprits]:
        lines.append(f"{phrases.ranks(victims)} failed afterwards, on losing a peer")
    if stopped := [one.rank for one in evidence.workers if one.torn_down]:
        lines.append(f"{phrases.ranks(stopped, 'was', 'were')} then stopped by the launcher")
    bystanders = [one for one in evidence.workers if one not in culprits and not has_left(one)]
    return explain(cause, message, who, {one.rank: one.stack for one in (*bystanders, *workers)}, lines)


def shorten(message: str) -> str:
    line = " ".join(message.split())
    if len(line) <= LONGEST_MESSAGE:
        return line
    sentences, stop, _ = line[:LONGEST_MESSAGE].rpartition(". ")
    return f"{sentences}." if stop else f"{line[:LONGEST_MESSAGE]}..."
