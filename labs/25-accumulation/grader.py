"""Inputs and reference for `accumulate`: one process, with every rank's tokens in one batch."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

TRIALS = 3
Batch = tuple[torch.Tensor, torch.Tensor]
Inputs = tuple[torch.nn.Linear, list[Batch]]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    layer = torch.nn.Linear(3, 4, bias=False)
    return [(layer, [_batch(1 + at + 4 * rank) for at in range(2 + trial)]) for rank in range(world_size)]


def _batch(tokens: int) -> Batch:
    labels = torch.randint(4, (10,))
    labels[tokens:] = -100
    return torch.randn(10, 3), labels


def reference(inputs: list[Inputs]) -> list[torch.Tensor]:
    layer, batches = inputs[0][0], [batch for _, own in inputs for batch in own]
    features, labels = map(torch.cat, zip(*batches, strict=True))
    return [*torch.autograd.grad(cross_entropy(layer(features), labels), layer.weight)] * len(inputs)


def call(function: Callable[..., None], layer: torch.nn.Linear, batches: list[Batch]) -> object:
    function(DistributedDataParallel(layer), batches)
    return layer.weight.grad


def check_calls(calls: Sequence[Any]) -> str | None:
    reductions = Counter(one.rank for one in calls if one.via == "DDP backward")
    if max(reductions.values(), default=0) > TRIALS:
        return "DDP reduced the gradients more than once in a step. Only the last micro-batch needs that."
    return None
