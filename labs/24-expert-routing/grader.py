"""Inputs and reference for `mixture`: all the experts in one process, token by token."""

import random
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Inputs = tuple[torch.Tensor, torch.Tensor, nn.Linear, int]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    # The first trial overfills an expert, the second starves one, and the third does both.
    experts = random.sample(range(world_size), world_size - bool(trial))
    choices = [experts[0]] * 3 + experts
    return [
        (
            torch.randn(len(choices), 2),
            torch.tensor(random.sample(choices, len(choices))),
            nn.Linear(2, 2),
            capacity,
        )
        for capacity in [8 if trial == 1 else 2] * world_size
    ]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    experts, outputs = [expert for _, _, expert, _ in inputs], []
    for tokens, owners, _, capacity in inputs:
        rows = []
        for at, (token, owner) in enumerate(zip(tokens.requires_grad_(), owners.tolist(), strict=True)):
            has_room = owners[:at].tolist().count(owner) < capacity
            rows.append(token + experts[owner](token) if has_room else token)
        outputs.append(torch.stack(rows))
    torch.stack(outputs).square().sum().backward()
    return [
        _results(output, tokens, expert)
        for output, (tokens, _, expert, _) in zip(outputs, inputs, strict=True)
    ]


def call(
    function: Callable[..., torch.Tensor],
    tokens: torch.Tensor,
    owners: torch.Tensor,
    expert: nn.Linear,
    capacity: int,
) -> object:
    output = function(tokens.requires_grad_(), owners, expert, capacity)
    output.square().sum().backward()
    return _results(output, tokens, expert)


def _results(output: torch.Tensor, tokens: torch.Tensor, expert: nn.Linear) -> dict[str, Any]:
    gradient = torch.zeros_like(expert.weight) if expert.weight.grad is None else expert.weight.grad
    return {"output": output, "the tokens' gradient": tokens.grad, "the expert's gradient": gradient}
