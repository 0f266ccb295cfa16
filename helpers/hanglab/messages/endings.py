"""Sets aside what says nothing of how a job ended: attempts that it got over, and the aftermath of a stop."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.facts import Fact, Part

MOST_TRIED = 20  # the later attempt may have reports of failures of its own
# What a rank or a launcher says when the failure was another's.
_OF_A_VICTIM = (lines.PEER_LOST, lines.WORK_TIMEOUT, lines.GLOO_TIMEOUT, lines.NCCL_ERROR, lines.GROUP_STATUS)
_AFTERMATH = (*_OF_A_VICTIM, *lines.LAUNCHER_LINES, lines.DUMP_SIGNAL, lines.TASKS_FAILED, lines.NATIVE)


def without_earlier_attempts(log: Log) -> Log:
    """Training after a launcher's failure may also be late output, or another host's log. So the later
    attempt needs an end of its own, or torchrun's word that it restarted."""
    by_part: defaultdict[Part, list[Fact]] = defaultdict(list)
    for fact in log.all(*log.facts):
        by_part[fact.part].append(fact)
    cuts: dict[Part, int] = {}
    notes = list(log.notes)
    for part, facts in by_part.items():
        endings = (*lines.LAUNCHER_LINES, lines.RESTARTED)
        ends = [fact for fact in facts if fact.kind in endings and fact.line < part.last_training_line]
        tried = (ends[: place + 1] for place in reversed(range(len(ends))[-MOST_TRIED:]))
        if ends := next((some for some in tried if _is_another_attempt(facts, some)), []):
            cuts[part] = ends[-1].line
            error = next(
                (f" with {f['type']}" for f in facts if f.trace and f["type"] and f.line < cuts[part]), ""
            )
            notes.append(
                f"Lines {part.first_line}-{cuts[part]} of {ends[0].file.name} show an earlier attempt that "
                f"failed{error}. The job was started again, so they were set aside."
            )
    return (
        replace(_without(log, lambda fact: fact.line <= cuts.get(fact.part, 0)), notes=notes) if cuts else log
    )


def _is_another_attempt(facts: list[Fact], ends: list[Fact]) -> bool:
    later = [fact for fact in facts if fact.line > ends[-1].line]
    if any(fact.kind is lines.RESTARTED for fact in ends):
        return True
    trained = ends[0].part.last_training_line
    own = (fact for fact in later if fact.line >= trained)
    has_ended = any(
        fact.kind in (lines.SUCCEEDED, lines.FINISHED, lines.SIGNALLED)
        or (fact.trace and fact.trace.from_top)
        for fact in own
    )
    # A launcher says that it is starting the job, and a host whose peer has died does not train on.
    was_relaunched = any(
        fact.kind in (lines.LAUNCHING, lines.JOINED) and fact.line < trained for fact in later
    )
    has_succeeded = any(fact.kind in (lines.SUCCEEDED, lines.FINISHED) for fact in later)
    is_a_victim = any(fact.kind in _OF_A_VICTIM for fact in later)
    is_late_output = trained - ends[-1].line < 3 and not was_relaunched
    return has_ended and not is_a_victim and not is_late_output and (was_relaunched or has_succeeded)


def without_aftermath(log: Log) -> Log:
    """Once a job is told to end, ranks lose their peers, time out, are killed and fail as they unwind."""
    first: dict[Part, Fact] = {}
    for stop in log.stops:
        first.setdefault(stop.part, stop)

    def is_aftermath(fact: Fact) -> bool:
        stop = first.get(fact.part)
        if not stop or fact.line <= stop.line or fact["type"] == "KeyboardInterrupt":
            return False
        if fact.kind is lines.RAISED:  # another host's log may follow, with the failure that led to the stop
            return bool(stop["why"] or stop["scope"] == "JOB" or fact.handling)
        return fact.kind in _AFTERMATH

    return _without(log, is_aftermath) if first else log


def _without(log: Log, is_aside: Callable[[Fact], bool]) -> Log:
    kept = {kind: [fact for fact in facts if not is_aside(fact)] for kind, facts in log.facts.items()}
    return replace(log, facts=kept)
