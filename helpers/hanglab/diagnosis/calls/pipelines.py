"""Stages of a torch.distributed.pipelining schedule that disagree about their micro-batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hanglab.diagnosis.analysis import Analysis, State
from hanglab.diagnosis.explanation import Explanation, describe_call, explain
from hanglab.diagnosis.ledger import Ledger, difference
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.model import phrases
from hanglab.model.causes import Cause, Trait
from hanglab.model.evidence import Call, MicroBatch


class _Transfer(NamedTuple):
    send: Call
    recv: Call
    sent: MicroBatch
    expected: MicroBatch


def explain_stages(analysis: Analysis) -> Explanation | None:
    ledger = analysis.ledger
    transfers = sorted(_transfers(ledger), key=lambda one: max(one.send.started, one.recv.started))
    for one in transfers:
        if one.sent.total != one.expected.total:
            return _explain_plans(analysis, one, lambda carried: f"{carried.total} micro-batches")
        if (one.sent.is_backward, one.sent.number) != (one.expected.is_backward, one.expected.number):
            return _explain_order(ledger, one)
        if difference(one.send.op, one.recv.op):
            return _explain_shapes(ledger, one)
    # Different schedules can fit each other, so they are a fault only in a job that is stuck.
    if analysis.state & (State.DEADLOCKED | State.GAVE_UP):
        for one in transfers:
            if one.sent.schedule != one.expected.schedule:
                return _explain_plans(analysis, one, lambda carried: carried.schedule)
    return None


def _transfers(ledger: Ledger) -> Iterator[_Transfer]:
    for send, recv in ledger.message_pairs():
        if send.site.micro_batch and recv.site.micro_batch:
            yield _Transfer(send, recv, send.site.micro_batch, recv.site.micro_batch)


def _explain_plans(analysis: Analysis, first: _Transfer, plan_of: Callable[[MicroBatch], str]) -> Explanation:
    plans = _plans_at(analysis.ledger, first)
    alike = sides(plans, lambda rank: plan_of(plans[rank][1]))
    told = "; ".join(
        f"{plan} on {'stage' if len(ranks) == 1 else 'stages'} "
        f"{phrases.numbers(plans[rank][1].stage for rank in ranks)} ({phrases.ranks(ranks)})"
        for plan, ranks in alike.items()
    )
    waiting = [calls[0].call for rank, calls in analysis.blocked.items() if calls and rank in plans]
    suspects = suspects_among(alike.values())
    stuck = next((call for call in waiting if call.rank in suspects and call.site.micro_batch), None)
    message = f"The stages of a pipeline disagree about its schedule: {told}."
    if stuck and (carried := stuck.site.micro_batch):
        message += (
            f" Stage {carried.stage} waits in {stuck.op.kind} for the {phrases.micro_batch(carried)}, "
            "counting "
            "from 0."
        )
    shown = waiting or [first.send, first.recv]
    return explain(
        Cause.PIPELINE_MISMATCH,
        message,
        suspects,
        {rank: call.site.frames for rank, (call, _) in plans.items()},
        [describe_call(analysis.evidence, [call.rank], call) for call in shown],
        divergence=shown,
    )


def _plans_at(ledger: Ledger, first: _Transfer) -> Mapping[int, tuple[Call, MicroBatch]]:
    """What each stage of that pipeline thought. Calls are paired, so those of its two ends are certain."""
    plans = {}
    for rank in filter(ledger.workers.__contains__, first.send.op.group.members):
        own = [
            (call, call.site.micro_batch)
            for call in ledger.workers[rank].calls
            if call.site.micro_batch and call.op.group is first.send.op.group
        ]
        if own:
            plans[rank] = next((pair for pair in own if pair[0].step >= first.send.step), own[-1])
    return plans | {first.send.rank: (first.send, first.sent), first.recv.rank: (first.recv, first.expected)}


def _explain_order(ledger: Ledger, one: _Transfer) -> Explanation:
    message = (
        f"Stage {one.sent.stage} sent the {phrases.micro_batch(one.sent)}, and stage {one.expected.stage} "
        "took "
        f"it for the {phrases.micro_batch(one.expected)}."
    )
    return _explain_transfer(ledger, one, Cause.PIPELINE_MISMATCH, message, None)


def _explain_shapes(ledger: Ledger, one: _Transfer) -> Explanation:
    message = (
        f"For the {phrases.micro_batch(one.sent)}, counting from 0, stage {one.sent.stage} sent "
        f"{phrases.tensors(one.send.op)}, but stage {one.expected.stage} had a buffer of "
        f"{phrases.tensors(one.recv.op)}. A stage makes its buffers once, from the first micro-batch."
    )
    fix = (
        "Give every micro-batch the same shape and dtype: pad to a fixed length, and make the batch size a "
        "multiple of the number of micro-batches."
    )
    cause = Cause.DTYPE_MISMATCH if difference(one.send.op, one.recv.op) == "dtype" else Cause.SHAPE_MISMATCH
    return _explain_transfer(ledger, one, cause, message, fix)


def _explain_transfer(
    ledger: Ledger, one: _Transfer, cause: Cause, message: str, fix: str | None
) -> Explanation:
    calls = [one.send, one.recv]
    return explain(
        cause,
        message,
        [call.rank for call in calls],
        {call.rank: call.site.frames for call in calls},
        [describe_call(ledger.evidence, [call.rank], call) for call in calls],
        divergence=calls,
        fix=fix,
        trait=Trait.PIPELINE,
    )
