"""Inputs and reference for `train`: the same steps in one process, which can see every rank's clock."""

import random

import torch

STEPS = 7
Inputs = tuple[torch.Tensor, torch.Tensor, list[float], float]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    # One clock runs a little fast, so that it alone shows ten minutes after two steps.
    paces = [
        5.01 if rank == (trial + 1) % world_size else random.uniform(4.9, 4.99) for rank in range(world_size)
    ]
    clocks = [[pace * step for step in range(1, STEPS + 1)] for pace in paces]
    return [(torch.randn(2), torch.randn(STEPS, 2 * world_size), clock, 10.0) for clock in clocks]


def reference(inputs: list[Inputs]) -> list[dict[int, torch.Tensor]]:
    shards, gradients, clocks, every = zip(*inputs, strict=True)
    weights, last, snapshots = torch.cat(shards), [0.0] * len(inputs), {}
    for step, gradient in enumerate(torch.stack(gradients).mean(0)):
        weights = weights - 0.1 * gradient
        now = [clock[step] for clock in clocks]
        if any(time - then >= every[0] for time, then in zip(now, last, strict=True)):
            snapshots[step], last = weights, now
    return [snapshots] * len(inputs)
