"""Replicas that came apart: in which step, on which ranks, and why."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.explanation import Explanation, explain, quote
from hanglab.diagnosis.quoting import names as listed
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.diagnosis.values.replicas import Ground, Replicas
from hanglab.model import phrases
from hanglab.model.causes import Cause, Trait
from hanglab.model.evidence import Evidence, Frame
from hanglab.model.report import Comparison
from hanglab.model.values import Sample, Sharing

Moment = Mapping[int, Sample]

_INFERRED_FROM = {
    Ground.BESIDE_MESH: "torch takes a tensor-parallel model's plain parameters to be replicas",
    Ground.REDUCED: "the script reduces their gradients",
    Ground.KEPT_IN_STEP: "they had been trained alike until then",
    Ground.BESIDE_DDP: "they started equal, beside a DDP model",
    Ground.BESIDE_SHARDS: "they started equal, unlike the model's shards",
    Ground.NEVER_SYNCED: "the whole model started equal",
}


class _Reason(NamedTuple):
    text: str
    fix: str | None = None
    clue: str | None = None  # a pattern for the lines of the script that have to do with it
    suspects: Sequence[int] = ()
    is_known: bool = True
    first_step: int | None = None
    trait: Trait | None = None


class _Drift(NamedTuple):
    replicas: Replicas
    at: int  # the first moment at which they differ
    names: list[str]

    @property
    def before(self) -> Moment:
        """The last moment that all these ranks shared. One that skipped a step took no sample there."""
        earlier = reversed(self.replicas.moments[: self.at])
        return next((moment for moment in earlier if moment.keys() >= self.after.keys()), {})

    @property
    def after(self) -> Moment:
        return self.replicas.moments[self.at]

    @property
    def steps_taken(self) -> int:
        return max(sample.steps for sample in self.after.values())


def explain_drift(analysis: Analysis) -> Explanation | None:
    drifts = sorted(
        _drifts(analysis), key=lambda one: (one.replicas.ground is not Ground.DECLARED, one.steps_taken)
    )
    return _explain(analysis, drifts[0], drifts) if drifts else None


def comparisons(analysis: Analysis) -> list[Comparison]:
    drifting = {id(drift.replicas) for drift in _drifts(analysis)}
    return [
        Comparison(
            tuple(one.trained), tuple(max(s.steps for s in at.values()) for at in one.moments), one.gaps
        )
        for one in sorted(analysis.replicas, key=lambda one: id(one) not in drifting)
    ]


def _drifts(analysis: Analysis) -> list[_Drift]:
    if any(worker.values.averages_weights for worker in analysis.evidence.workers):
        return []
    found = []
    for replicas in analysis.replicas:
        onsets = {name: at for name in replicas.places if (at := replicas.onset(name)) is not None}
        if not onsets:
            continue
        at = min(onsets.values())
        drift = _Drift(replicas, at, [name for name in onsets if onsets[name] == at])
        # After training, one rank may well load other weights, to evaluate or export them.
        is_after_training = (
            next(iter(drift.after.values())).site is None and not _reason(analysis, drift).is_known
        )
        if not is_after_training and not _is_local_sgd(analysis, drift):
            found.append(drift)
    return found


def _is_local_sgd(analysis: Analysis, drift: _Drift) -> bool:
    """The replicas meet again, in a job that reduces tensors as large as its weights."""
    trained = next(iter(drift.replicas.trained.values()))
    sizes = {trained.size, *(math.prod(one.shape) for one in trained.parameters)} - {1}
    meet_again = all(0 in drift.replicas.gaps[name][drift.at :] for name in drift.names)
    return meet_again and bool(sizes & analysis.traffic.own_reductions)


def _explain(analysis: Analysis, drift: _Drift, every: Sequence[_Drift]) -> Explanation:
    evidence, replicas, reason = analysis.evidence, drift.replicas, _reason(analysis, drift)
    alike = [
        one for one in every if (one.replicas.ground, one.steps_taken) == (replicas.ground, drift.steps_taken)
    ]
    suspects = reason.suspects or [rank for one in alike for rank in _odd_ranks(one)]
    last = drift.steps_taken - 1
    first = reason.first_step or max((sample.steps for sample in drift.before.values()), default=0)
    when = (
        f"came apart in {phrases.steps(first, last)}, counting from 0"
        if last >= 0
        else "differ from the start"
    )
    shown = [f"`{name}`" for name in drift.names]
    what = (
        listed(shown)
        if len(drift.names) <= 4
        else f"{shown[0]} and {len(drift.names) - 1:,} other parameters"
    )
    message = f"The replicas of {what} on {phrases.ranks(drift.after)} {when}. {reason.text}"
    along = _dimensions(analysis, drift)
    message += "".join(f" They {verb} along mesh dimension {listed(names)}." for verb, names in along.items())
    if replicas.ground is not Ground.DECLARED:
        message += f" They are taken for replicas because {_INFERRED_FROM[replicas.ground]}."
    stacks = {
        rank: sample.site.frames
        for one in alike
        for moment in (one.after, one.before)
        for rank, sample in moment.items()
        if sample.site
    }
    stack = stacks.get(suspects[0]) or next(iter(stacks.values()), ())
    clues = _lines_like(evidence, reason.clue, stack) if reason.clue else []
    if reason.suspects:
        clues += [block.frame for block in analysis.script.around(stack) if block.is_branch][-1:]
    ends = sum(bool(gaps[-1]) for gaps in replicas.gaps.values())
    lines = [
        f"the step: {quote(evidence, stack)}",
        *(f"see {quote(evidence, [clue])}" for clue in clues),
        f"at the last comparison, {ends:,} of {len(replicas.gaps):,} parameters differed",
    ]
    found = explain(
        Cause.REPLICA_DRIFT,
        message,
        suspects,
        stacks,
        lines,
        certain=replicas.ground is Ground.DECLARED,
        also_at=[(rank, clue) for clue in clues for rank in suspects[:8]],
        fix=reason.fix,
        trait=reason.trait or (Trait.TENSOR_PARALLEL if along else None),
    )
    # Join leaves an optimizer's state behind on the ranks that ran out, and torch documents that.
    is_error = replicas.ground is Ground.DECLARED and (reason.is_known or not analysis.traffic.has_join)
    return found if is_error else found.as_warning()


def _dimensions(analysis: Analysis, drift: _Drift) -> dict[str, list[str]]:
    """The mesh dimensions along which the replicas differ, and those along which they agree."""
    weights = [drift.replicas.weights(name, drift.after) for name in drift.names]
    differs: dict[str, bool] = {}
    for creation in analysis.ledger.creations.values():
        group = next(iter(creation.values())).op.group
        members = [rank for rank in group.members if rank in drift.after] if group.mesh_dimension else []
        if group.mesh_dimension and len(members) > 1:
            is_apart = len({tuple(one.get(rank) for one in weights) for rank in members}) > 1
            differs[group.mesh_dimension] = differs.get(group.mesh_dimension, False) or is_apart
    ordered = sorted(differs, key=lambda name: not differs[name])
    return sides(ordered, lambda name: "differ" if differs[name] else "agree")


def _odd_ranks(drift: _Drift) -> list[int]:
    weights = [drift.replicas.weights(name, drift.after) for name in drift.names]
    return suspects_among(sides(drift.after, lambda rank: tuple(one.get(rank) for one in weights)).values())


def _reason(analysis: Analysis, drift: _Drift) -> _Reason:
    before, after = drift.before, drift.after
    taken = {
        rank: after[rank].steps - (before[rank].steps if before else 0)
        for rank in after
        if rank in before or not before
    }
    skippers = [rank for rank, steps in taken.items() if steps < max(taken.values())]
    if skippers and not analysis.traffic.has_join:
        return _Reason(
            f"{phrases.sentence(phrases.ranks(skippers))} skipped an optimizer step that the others took.",
            "Let the ranks agree before any of them skips a step: all_reduce the flag that decides it.",
            suspects=skippers,
            first_step=max(sample.steps for sample in before.values()) + 1 if before else None,
            trait=Trait.SKIPPED_STEP,
        )
    if not drift.steps_taken:
        fix = (
            "Load or initialise the weights alike on every rank, or before DDP's constructor copies rank 0's."
        )
        return _Reason(
            "They were not made equal, or were changed on some ranks before training.",
            fix,
            r"load_state_dict|\.load\(",
        )
    for moment in (before, after):
        rates = _rates(moment)
        if len(rates.keys() - {None}) > 1 and not analysis.traffic.has_join:
            told = ", and ".join(
                f"{rate:g} on {phrases.ranks(who)}"
                for rate, who in list(rates.items())[:3]
                if rate is not None
            )
            fix = "Step the scheduler on every rank, and feed it only values that the ranks share."
            return _Reason(f"The learning rate was {told}.", fix, r"sched\w*\.step\(|\[.lr.\] *[*/]?=")
    for at in (drift.at - 1, drift.at) if drift.at else (0,):
        moment = drift.replicas.moments[at]
        # Where every step was sampled, gradients that differ only afterwards are a consequence.
        is_in_time = at < drift.at or not before or not _are_consecutive(before, after)
        if is_in_time and any(drift.replicas.gradients_differ(name, moment) for name in drift.names):
            return _unaveraged(drift, at)
    text = (
        "Their gradients agreed, so the weights were changed outside the optimizer, or its state differs"
        f"{', as it does after Join' * analysis.traffic.has_join}."
    )
    fix = "Change the weights alike on every rank, and load the optimizer's state on every rank too."
    return _Reason(text, fix, r"load_state_dict", is_known=False)


def _rates(moment: Moment) -> dict[float | None, list[int]]:
    return sides(moment, lambda rank: moment[rank].rate)


def _are_consecutive(before: Moment, after: Moment) -> bool:
    return max(one.steps for one in after.values()) - max(one.steps for one in before.values()) == 1


def _unaveraged(drift: _Drift, at: int) -> _Reason:
    rank, sample = next(iter(drift.replicas.moments[at].items()))
    trained = drift.replicas.trained[rank]
    sharing = trained.parameters[drift.replicas.places[drift.names[0]][rank]].sharing
    if sharing is not Sharing.DDP:
        text = "Each rank applied a gradient of its own, which was not reduced over these ranks."
        if sharing is not Sharing.BESIDE_MESH:
            return _Reason(text)
        fix = (
            "Where each rank applies a replicated parameter to its own shard of the activations, sum that "
            "parameter's gradient over the tensor-parallel dimension of the mesh."
        )
        return _Reason(text, fix, trait=Trait.TENSOR_PARALLEL)
    earlier = max((one.forwards for one in trained.samples if one.steps < sample.steps), default=0)
    if not sample.is_syncing:
        text = "DDP's require_backward_grad_sync was False at the step, so the gradients were not averaged."
        fix = "Set it to True, or leave no_sync(), before the forward of the last micro-batch."
        return _Reason(text, fix, r"require_backward_grad_sync|no_sync", trait=Trait.ACCUMULATION)
    if not sample.was_syncing:
        text = (
            "The last forward before the step ran with syncing off, as under no_sync(), so the gradients "
            "were not averaged."
        )
        return _Reason(
            text,
            "Run the last micro-batch's forward and backward outside no_sync().",
            r"no_sync|require_backward_grad_sync",
            trait=Trait.ACCUMULATION,
        )
    if sample.forwards == earlier:
        text = "No forward of that step went through DDP's wrapper, so the gradients were not averaged."
        return _Reason(
            text,
            "Call the DDP model itself, and not its .module, wherever a backward follows.",
            r"\.module\b|unwrap",
        )
    text = (
        "DDP ran, yet the gradients differed at the step. Some were not reduced, or were changed "
        "afterwards, as by "
        "clipping or a second backward on each rank's own data."
    )
    return _Reason(
        text, "After backward, change gradients only by values that the ranks share.", r"clip_grad|\.grad\b"
    )


def _lines_like(evidence: Evidence, pattern: str, stack: Sequence[Frame]) -> list[Frame]:
    """The first two, in the files that lead to the step."""
    return [
        Frame(file, number, "", True)
        for file in dict.fromkeys(frame.file for frame in reversed(stack))
        for number, text in enumerate(evidence.sources.get(file, "").split("\n"), start=1)
        if re.search(pattern, text.partition("#")[0])
    ][:2]
