"""Random correct communication programs, one planted fault, and two ways to run them.

A program is a list of steps for each rank. `simulate` plays it out under its own simple rules and gives
evidence; `script` writes it for real processes.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace

from hanglab.model.evidence import Call, Evidence, Frame, Group, Operation, Raised, Site, Thread, Worker

ARGUMENT_FAULTS = ("dtype", "shape", "root", "reduce-op")
FAULTS = (*ARGUMENT_FAULTS, "skip", "swap", "wrong-tag", "wrong-peer", "drop-message", "exit", "raise")
COLLECTIVES = ("all_reduce", "broadcast", "barrier")


@dataclass(frozen=True)
class Step:
    line: int
    kind: str
    group: int = 0
    size: int | None = None
    dtype: str | None = None
    root: int | None = None
    reduce_op: str | None = None
    peer: int | None = None
    tag: int = 0
    deferred: bool = False  # issued with async_op, and waited for at the very end


@dataclass
class Program:
    groups: list[tuple[int, ...]]
    steps: list[list[Step]]


def healthy_program(seed, most_ranks=7):
    chance = random.Random(seed)
    world = chance.randint(3, most_ranks)
    groups = [tuple(range(world))]
    groups += [tuple(sorted(chance.sample(range(world), chance.randint(2, world)))) for _ in range(3)]
    steps = [[] for _ in range(world)]
    lines = chance.randint(12, 30)
    for line in range(1, lines):
        data = {"size": line, "dtype": "float32"}
        if chance.random() < 0.3:
            sender, receiver = chance.sample(range(world), 2)
            anyone = chance.random() < 0.2
            tag = 100 + line if anyone else chance.choice([0, 0, 1])
            steps[sender].append(Step(line, "send", peer=receiver, tag=tag, **data))
            steps[receiver].append(Step(line, "recv", peer=None if anyone else sender, tag=tag, **data))
            continue
        group, kind = chance.randrange(len(groups)), chance.choice(COLLECTIVES)
        arguments = {
            "all_reduce": {"reduce_op": "sum", **data},
            "broadcast": {"root": chance.choice(groups[group]), **data},
            "barrier": {},
        }[kind]
        for rank in groups[group]:
            deferred = kind == "all_reduce" and chance.random() < 0.2
            steps[rank].append(Step(line, kind, group, deferred=deferred, **arguments))
    for of_rank in steps:
        of_rank.append(Step(lines, "barrier"))
    return Program(groups, steps)


def plant(program, fault, seed):
    """Returns the faulty program, the guilty rank and its step, or None if the fault fits nowhere."""
    chance = random.Random(seed)
    places = [(rank, at) for rank, steps in enumerate(program.steps) for at in range(len(steps) - 1)]
    chance.shuffle(places)
    for rank, at in places:
        steps = program.steps[rank]
        if (changed := _change(program, fault, rank, steps[at], steps[at + 1], chance)) is not None:
            edited = [*steps[:at], *changed, *steps[at + 2 :]]
            faulty = [edited if other == rank else theirs for other, theirs in enumerate(program.steps)]
            return Program(program.groups, faulty), rank, steps[at]
    return None


def _change(program, fault, rank, step, following, chance):
    members = program.groups[step.group]
    if fault in ("exit", "raise"):
        return [Step(step.line, fault)]
    if step.kind in ("send", "recv"):
        strangers = [other for other in members if other not in (rank, step.peer)]
        return {
            "wrong-tag": [replace(step, tag=step.tag + 50), following],
            "wrong-peer": [replace(step, peer=chance.choice(strangers)), following]
            if step.tag < 100
            else None,
            "drop-message": [following],
        }.get(fault)
    if fault == "skip" and step.kind != "barrier":
        return [following]
    if fault == "swap" and following.kind in COLLECTIVES and not _deferred(program, step, following):
        both = set(members) & set(program.groups[following.group])
        return [following, step] if len(both) > 1 and step.kind != following.kind else None
    changes = {
        "dtype": step.dtype and {"dtype": "int32"},
        "shape": step.size and {"size": step.size + 100},
        "root": step.root is not None and {"root": next(one for one in members if one != step.root)},
        "reduce-op": step.reduce_op and {"reduce_op": "max"},
    }.get(fault)
    return [replace(step, **changes), following] if changes else None


def _deferred(program, *steps):
    """If any rank defers one of two calls, their order may not matter."""
    lines = {step.line for step in steps}
    return any(step.deferred and step.line in lines for of_rank in program.steps for step in of_rank)


def simulate(program, paused=None):
    """Run until nothing can move. `paused` is a (rank, step count) at which that rank stays busy."""
    groups = [Group(str(n), members, default=n == 0) for n, members in enumerate(program.groups)]
    ranks = [_Rank(rank, steps, groups) for rank, steps in enumerate(program.steps)]
    clock = moved = 1
    while moved:
        moved = False
        for rank in ranks:
            if (rank.number, rank.at) != paused and rank.advance(ranks, clock):
                moved, clock = True, clock + 1
    workers = [rank.worker(clock, busy=(rank.number, rank.at) == paused) for rank in ranks]
    finished = all(worker.ended for worker in workers)
    reason = "finished" if finished else "timeout"
    return Evidence(workers=workers, world_size=len(ranks), captured=clock + 9, stop_reason=reason)


class _Rank:
    def __init__(self, number, steps, groups):
        self.number, self.steps, self.groups = number, steps, groups
        self.at, self.calls, self.counts, self.deferred = 0, [], Counter(), []
        self.blocked = self.ending = None

    def advance(self, ranks, clock):
        if self.ending:
            return False
        if self.blocked:
            if not self._completes(self.blocked, ranks):
                return False
            self.blocked.finished, self.blocked = clock, None
        elif self.at < len(self.steps):
            self._issue(self.steps[self.at], clock)
            self.at += 1
        elif self.deferred:
            self.blocked = self.deferred.pop()
        else:
            self.ending = Step(0, "end")
        return True

    def _issue(self, step, clock):
        if step.kind in ("exit", "raise"):
            self.ending = step
            return
        shapes = ((step.size,),) if step.size else ()
        group = self.groups[step.group]
        op = Operation(step.kind, group, shapes, step.dtype, step.root, step.reduce_op, step.peer, step.tag)
        key = (step.kind, step.peer, step.tag) if step.kind in ("send", "recv") else group
        call = Call(self.number, len(self.calls), self.counts[key], op, Site(_frames(step.line)), clock)
        self.counts[key] += 1
        self.calls.append(call)
        if step.deferred:
            self.deferred.append(call)
        else:
            self.blocked = call

    def _completes(self, call, ranks):
        op = call.op
        if op.kind == "send":
            counts = ranks[op.peer].counts
            return counts["recv", self.number, op.tag] + counts["recv", None, op.tag] > call.seq
        if op.kind == "recv":
            senders = ranks if op.peer is None else [ranks[op.peer]]
            ready = [one.number for one in senders if one.counts["send", self.number, op.tag] > call.seq]
            if ready and op.peer is None:
                call.source = ready[0]
            return bool(ready)
        histories = [
            [
                (c.op.kind, c.op.root, c.op.shapes)
                for c in ranks[r].calls
                if c.op.group is op.group and c.op.kind in COLLECTIVES
            ]
            for r in op.group.members
        ]
        return all(
            len(one) > call.seq and one[: call.seq + 1] == histories[0][: call.seq + 1] for one in histories
        )

    def worker(self, clock, busy):
        worker = Worker(rank=self.number, calls=self.calls, still_for=9, sampled=clock + 9)
        if self.ending:
            frames, failed = _frames(self.ending.line), self.ending.kind == "raise"
            worker.ended, worker.exit_code, worker.left_early = clock, int(failed), self.ending.kind == "exit"
            worker.threads = [Thread("main", "running", frames)]
            worker.raised = Raised("KeyError", "label", frames, clock) if failed else None
        elif busy:
            worker.threads = [Thread("main", "running", _frames(99))]
        else:
            worker.threads = [Thread("main", "waiting", self.blocked.site.frames, (self.blocked.index,))]
        return worker


def _frames(line):
    return (Frame("program.py", line, "<module>", True),)


def script(program):
    """Each step of the original program keeps a line of its own, as in a hand-written script."""
    lines = [
        f"groups = [None] + [dist.new_group(list(members)) for members in {program.groups[1:]}]",
        "works = []",
    ]
    # A swapped step runs in the place of its neighbour, so take places, not line numbers, as the order.
    places = [zip(sorted(step.line for step in steps), steps, strict=True) for steps in program.steps]
    by_place = {}
    for rank, of_rank in enumerate(places):
        for place, step in of_rank:
            by_place.setdefault(place, {})[rank] = _statement(step)
    for place in sorted(by_place):
        lines.append(f"exec(compile({by_place[place]}.get(rank, ''), '<step>', 'exec'))")
    return "\n".join(
        [*lines, "[work.wait() for work in reversed(works)]", "dist.destroy_process_group()", ""]
    )


def _statement(step):
    tensor, group = f"torch.ones({step.size}, dtype=torch.{step.dtype})", f"groups[{step.group}]"
    op = f"dist.ReduceOp.{str(step.reduce_op).upper()}"
    call = {
        "exit": "sys.exit(0)",
        "raise": "{}['label']",
        "barrier": f"dist.barrier({group})",
        "broadcast": f"dist.broadcast({tensor}, {step.root}, {group})",
        "all_reduce": f"dist.all_reduce({tensor}, {op}, {group}, {step.deferred})",
    }.get(step.kind, f"dist.{step.kind}({tensor}, {step.peer}, tag={step.tag})")
    return f"works.append({call})" if step.deferred else call
