"""Who waits for whom, where only each rank's latest calls and its progress in each group are known.

A rank's CPU runs ahead of its GPU, so a queued call proves little. A call has begun only if no unfinished
call stands before it, and what has finished says most.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

from hanglab.diagnosis.ledger import difference
from hanglab.model.evidence import P2P_KINDS, Call, Evidence, Group, Progress, Worker
from hanglab.model.report import Wait

# One member can finish these before another has begun.
_LOOSE = ("broadcast", "reduce", "gather", "scatter", "all_to_all", "coalesced")
_NOTHING = Progress(0, 0)


class Queues:
    def __init__(self, evidence: Evidence) -> None:
        self.workers = {worker.rank: worker for worker in evidence.workers}
        self.calls: defaultdict[tuple[Group, int], list[Call]] = defaultdict(list)  # collectives, by seq
        for worker in evidence.workers:
            for call in worker.calls:
                if call.op.kind not in P2P_KINDS:
                    self.calls[call.op.group, call.seq].append(call)
        self._count_finishers = cache(self._count_finishers_anew)
        self._is_contradicted = cache(self._is_contradicted_anew)
        # The others finished these, so their ranks' GPUs failed, or their watchdogs stopped looking.
        self.left_behind = {
            worker.rank: stale
            for worker in evidence.workers
            if (stale := next(filter(self._was_finished_by_others, _unfinished(worker)), None))
        }
        self.overtaken: dict[int, list[Call]] = {}  # asynchronous: later calls have finished
        self.blocking: dict[int, list[Call]] = {}
        for rank in self.workers.keys() - self.left_behind.keys():
            self.overtaken[rank], self.blocking[rank] = self._under_way(self.workers[rank])
        self._begun = {
            _key(call) for calls in (*self.overtaken.values(), *self.blocking.values()) for call in calls
        }
        self.firm_waits = self._waits(call for calls in self.blocking.values() for call in calls)
        self.loose_waits = self._waits(call for calls in self.overtaken.values() for call in calls)

    @property
    def waits(self) -> list[Wait]:
        return [*self.firm_waits, *(wait for wait in self.loose_waits if wait.waits_for)]

    def progress(self, rank: int, group: Group) -> Progress:
        return self.workers[rank].progress.get(group, _NOTHING) if rank in self.workers else _NOTHING

    def _under_way(self, worker: Worker) -> tuple[list[Call], list[Call]]:
        """The calls that have begun and not finished: the overtaken ones, and those that block the rest."""
        unfinished = _unfinished(worker)
        if not unfinished:
            # gloo retires a call that has timed out like one that has finished.
            last = [call for call in worker.calls[-1:] if call.op.group.backend == "gloo"]
            return [], [call for call in last if self._is_contradicted(call.op.group, call.seq)]
        if unfinished[0].index < 0:  # the buffer has lost it
            return [], unfinished[:1]
        # A dump of unfinished calls leaves a gap in its numbers where a call has finished.
        start = len(unfinished) - (unfinished[-1] is worker.calls[-1])
        while 0 < start < len(unfinished) and unfinished[start - 1].index == unfinished[start].index - 1:
            start -= 1
        overtaken, next_up = unfinished[:start], unfinished[start:]
        # It can't begin before an overtaken call of its own group has finished.
        same_group = [call for call in overtaken if next_up and call.op.group is next_up[0].op.group]
        blocking = _first_of_each_group((same_group or next_up)[:1], unfinished)
        return [
            call for call in _first_of_each_group(overtaken, unfinished) if call not in blocking
        ], blocking

    def _is_contradicted_anew(self, group: Group, seq: int) -> bool:
        first, *others = self.calls[group, seq]
        is_missed = any(
            rank in self.workers and self.progress(rank, group).queued <= seq for rank in group.members
        )
        return is_missed or any(difference(first.op, other.op) for other in others)

    def _count_finishers_anew(self, group: Group, seq: int) -> int:
        return sum(self.progress(rank, group).finished > seq for rank in group.members)

    def _was_finished_by_others(self, call: Call) -> bool:
        op, group = call.op, call.op.group
        if op.kind in P2P_KINDS or (group.backend == "gloo" and self._is_contradicted(group, call.seq)):
            return False
        return self._count_finishers(group, call.seq) > (len(group.members) / 2 if op.kind in _LOOSE else 0)

    def _waits(self, calls: Iterable[Call]) -> list[Wait]:
        alike: defaultdict[Hashable, list[Call]] = defaultdict(list)
        for call in sorted(calls, key=lambda call: call.rank):
            alike[call.op, call.seq, call.rank if call.op.kind in P2P_KINDS else None].append(call)
        return [
            Wait(tuple(call.rank for call in same), same[0], self._awaited(same[0]))
            for same in alike.values()
        ]

    def _awaited(self, call: Call) -> tuple[int, ...]:
        op, group = call.op, call.op.group
        if op.kind in P2P_KINDS:
            answer = op.peer, group, "recv" if op.kind == "send" else "send", call.rank
            return () if op.peer is None or answer in self._begun else (op.peer,)
        return tuple(
            rank
            for rank in group.members
            if self.progress(rank, group).finished <= call.seq and (rank, group, call.seq) not in self._begun
        )


def _unfinished(worker: Worker) -> list[Call]:
    return [call for call in worker.calls if call.finished is None]


def _key(call: Call) -> Hashable:
    op = call.op
    return (
        (call.rank, op.group, op.kind, op.peer) if op.kind in P2P_KINDS else (call.rank, op.group, call.seq)
    )


def _first_of_each_group(calls: list[Call], among: list[Call]) -> list[Call]:
    """With the rest of its batch, whose messages share a number."""
    first: dict[Group, Call] = {}
    for call in calls:
        first.setdefault(call.op.group, call)
    return [call for call in among if call.op.group in first and call.seq == first[call.op.group].seq]
