"""What stacks alone say of a job: whether it is stuck or slow, and who holds it up.

Stacks don't show a call's group or how many calls came before it, so no finding here is certain.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.delays import outside
from hanglab.diagnosis.explanation import Explanation, explain, innermost, quote
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.messages.stacks import Activity, Doing
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.evidence import P2P_KINDS, Evidence, Frame, Thread, Worker

_NEXT_STEP = (
    "If the job stays at these lines, pass its Flight Recorder dumps to `hanglab explain`, or rerun it under "
    "`hanglab watch`. Both compare the calls themselves."
)


class _Seen(NamedTuple):
    worker: Worker
    thread: Thread
    activity: Activity

    @property
    def is_waiting(self) -> bool:
        return self.activity.is_waiting_for_ranks and not (self.worker.is_moving or self.worker.suspended)

    @property
    def is_working(self) -> bool:
        return any(one.is_moving or one.is_computing for one in (self.worker, *self.worker.children))

    @property
    def doing(self) -> str:
        named = f"({self.thread.arguments})" if self.thread.arguments else ""
        what = "suspended" if self.worker.suspended else f"{self.activity}{named}"
        return f"{what} at {phrases.place(self.thread.stack)}"

    @property
    def caller(self) -> str:
        """For ranks that are in one helper, and came to it from different lines."""
        own = [frame for frame in self.thread.stack if frame.user]
        return f" (called from {phrases.place(own[:-1])})" if own[1:] else ""


def explain_stacks(analysis: Analysis) -> Explanation | None:
    evidence = analysis.evidence
    job = _Job(evidence)
    waiting = [one for one in job.seen if one.is_waiting]
    others = [one for one in job.seen if not one.is_waiting]
    if lock := outside.explain_lock(evidence, [one.worker for one in waiting]):
        return lock
    if not waiting:
        return job.nobody_waits()
    return job.late(waiting, others) if others else job.all_wait()


class _Job:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.seen = [self._see(one) for one in evidence.unranked or evidence.workers if one.threads]
        self._unseen = set(range(evidence.world_size or 0)) - evidence.ranks if evidence.workers else set()
        watched = max((one.worker.still_for for one in self.seen), default=0.0)
        self._basis = (
            f"It was watched for only {watched:.1f} s, so attach again to be sure."
            if watched
            else "One dump can't tell stuck from slow, so take another to be sure."
            if not evidence.started
            else ""
        )

    def _see(self, worker: Worker) -> _Seen:
        """By its main thread, unless that waits for a thread which is in a call."""
        seen = [_Seen(worker, thread, outside.activity(self._evidence, thread)) for thread in worker.threads]
        in_calls = (one for one in seen if one.activity.doing is Doing.CALL)
        return next(in_calls, seen[0]) if seen[0].activity.doing is Doing.THREAD else seen[0]

    def late(self, waiting: Sequence[_Seen], others: Sequence[_Seen]) -> Explanation:
        idle = [one for one in others if not one.is_working]
        first = (idle or others)[0]
        reason, frame = outside.held_up_by(self._evidence, first.worker, first.thread)
        verdict = (
            self._basis if idle else "That rank is still working, so the job is slow there, or spinning."
        )
        if idle and first.worker.still_for:
            verdict = f"It did not move or use the CPU, so the job is probably stuck. {self._basis}"
        message = f"{self._told(idle or others)}, while {self._told(waiting)}. {reason} {verdict}"
        found = self._explain(Cause.STRAGGLER, message, idle or others, frame)
        return found if idle else found.as_warning()

    def all_wait(self) -> Explanation:
        told = self._told(self.seen)
        places = sides(self.seen, lambda one: (one.doing, tuple(f for f in one.thread.stack if f.user)))
        calls = {one.activity.call for one in self.seen}
        joining = "init_process_group" in calls
        if joining and self._unseen:
            return self._explain(Cause.RENDEZVOUS_INCOMPLETE, f"{told}. {self._basis}", ()).as_warning()
        if self._unseen or len(self.seen) == 1:
            message = f"{told}. The ranks that they may be waiting for were not seen."
            fix = (
                "Take the other ranks too: on each node, run `hanglab attach --run-folder DIR`, then "
                "`hanglab show DIR`."
            )
            return self._explain(Cause.TOO_LITTLE_EVIDENCE, message, (), fix=fix).as_warning()
        # Backward and the GPU can keep a rank for seconds with nothing wrong.
        if any(one.is_working and one.activity.doing is Doing.GPU for one in self.seen) or len(places) == 1:
            if any(one.is_working for one in self.seen):
                message = (
                    f"{told}. They use the CPU, as they do in a long step or a large transfer, but also "
                    "while "
                    "they wait for NCCL."
                )
                return self._explain(Cause.TOO_LITTLE_EVIDENCE, message, (), fix=_NEXT_STEP).as_warning()
            if not calls <= P2P_KINDS and not joining:
                message = (
                    f"{told}. Stacks don't show whether they passed the same group and shapes, or made as "
                    "many "
                    f"calls before. {self._basis}"
                )
                return self._explain(Cause.STALLED_TRANSPORT, message, (), fix=_NEXT_STEP)
        cause = Cause.COLLECTIVE_MISMATCH
        if joining:
            cause = Cause.RENDEZVOUS_INCOMPLETE
        elif calls <= P2P_KINDS:
            cause = Cause.SEND_RECV_CYCLE
        elif len(calls) == 1 and len({one.thread.arguments for one in self.seen}) > 1:
            cause = Cause.ROOT_MISMATCH
        message = f"Every rank waits for others, and none is free to answer: {told}. {self._basis}"
        return self._explain(cause, message, suspects_among(places.values()))

    def nobody_waits(self) -> Explanation:
        told = self._told(self.seen)
        if any(one.is_working for one in self.seen):
            message = f"The job is working, and no rank stood waiting for another. When last seen, {told}."
            return self._explain(Cause.NOT_STUCK, message, ()).as_warning()
        reason, frame = outside.held_up_by(self._evidence, self.seen[0].worker, self.seen[0].thread)
        message = f"No rank was waiting for another: {told}. {reason} {self._basis}"
        fix = "If the job stays at these lines, look at what they wait for: storage, a download or a lock."
        return self._explain(Cause.TOO_LITTLE_EVIDENCE, message, (), frame, fix).as_warning()

    def _named(self, some: Sequence[_Seen]) -> str:
        if not self._evidence.unranked:
            return phrases.ranks(one.worker.rank for one in some)
        pids = {one.worker.pid for one in some} - {0}
        return f"process{'es' * (len(pids) > 1)} {phrases.numbers(pids)}" if pids else "a process"

    def _told(self, some: Sequence[_Seen]) -> str:
        callers = {
            doing: {one.caller for one in who} for doing, who in sides(some, lambda one: one.doing).items()
        }
        described = sides(some, lambda one: one.doing + one.caller * (len(callers[one.doing]) > 1))
        alike = sorted(described.items(), key=lambda item: len(item[1]))
        told = [f"{self._named(who)} {'are' if len(who) > 1 else 'is'} {doing}" for doing, who in alike]
        return ", and ".join(told[:3]) + (f", with others at {len(told) - 3} more lines" if told[3:] else "")

    def _explain(
        self,
        cause: Cause,
        message: str,
        suspects: Sequence[_Seen],
        cited: Frame | None = None,
        fix: str | None = None,
    ) -> Explanation:
        lines = [
            f"{self._named(who)}: {quote(self._evidence, who[0].thread.stack)}"
            for who in sides(self.seen, lambda one: innermost(one.thread.stack)).values()
        ]
        if self._unseen:
            lines.append(f"{phrases.ranks(self._unseen)}: not seen, being on another node or having exited")
        places = {id(one): place for place, one in enumerate(self.seen)}
        number = {
            id(one): places[id(one)] if self._evidence.unranked else one.worker.rank for one in self.seen
        }
        found = explain(
            cause,
            " ".join(message.split()),
            [number[id(one)] for one in suspects],
            {number[id(one)]: one.thread.stack for one in self.seen},
            lines,
            certain=False,
            also_at=[(number[id((suspects or self.seen)[0])], cited)] if cited else (),
            fix=fix,
        )
        if not self._evidence.unranked:
            return found
        locations = tuple(dict.fromkeys(replace(at, rank=None) for at in found.finding.locations))
        return Explanation(replace(found.finding, ranks=(), locations=locations))
