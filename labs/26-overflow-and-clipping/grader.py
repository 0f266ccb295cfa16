"""Inputs and reference for `prepare`: torch's own clipping of the whole gradient, in one process."""

import random
from collections.abc import Callable
from typing import Any

import torch

Inputs = tuple[torch.Tensor, torch.Tensor, float]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    # The trials are a gradient that is too long, one that overflowed, one with a NaN, and one that is short.
    shards, replicated = [torch.randn(3) * (1 + rank) for rank in range(world_size)], torch.randn(3) + 2
    if trial in (1, 2):
        random.choice(shards)[0] = float("inf" if trial == 1 else "nan")
    return [(shard, replicated, 100.0 if trial == 3 else 0.5) for shard in shards]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    gradients = [*(shard for shard, _, _ in inputs), inputs[0][1]]
    if not torch.cat(gradients).isfinite().all():
        return [{"steps": False, "sharded": ..., "replicated": ...}] * len(inputs)
    weights = [torch.zeros_like(gradient) for gradient in gradients]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    torch.nn.utils.clip_grad_norm_(weights, inputs[0][2])
    return [{"steps": True, "sharded": shard, "replicated": gradients[-1]} for shard in gradients[:-1]]


def call(
    function: Callable[..., bool], sharded: torch.Tensor, replicated: torch.Tensor, most: float
) -> object:
    return {"steps": bool(function(sharded, replicated, most)), "sharded": sharded, "replicated": replicated}
