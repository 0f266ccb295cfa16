"""Inputs and reference for `forward`: the same layers in one process, with each rank's own choice of them."""

import random
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

LAYERS = 4
Inputs = tuple[nn.ModuleList, torch.Tensor, list[bool]]


class Stack(nn.Module):
    def __init__(self, layers: nn.ModuleList, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.layers, self.function = layers, function

    def forward(self, x: torch.Tensor, keep: list[bool]) -> torch.Tensor:
        return self.function(self.layers, x, keep)


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(LAYERS))
    order = random.sample(range(LAYERS), LAYERS)
    # First the ranks drop equally many layers, which mixes their weights and hangs nothing.
    dropped = [order[rank : rank + 1 + trial * rank] for rank in range(world_size)]
    return [(layers, torch.randn(3, 4), [at not in own for at in range(LAYERS)]) for own in dropped]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    layers, outputs = inputs[0][0], []
    for _, x, keep in inputs:
        for layer, is_kept in zip(layers, keep, strict=True):
            x = x + layer(x).tanh() if is_kept else x
        outputs.append(x)
    loss = torch.stack(outputs).square().mean()
    gradients = torch.autograd.grad(loss, list(layers.parameters()), materialize_grads=True)
    return [{"output": output, "gradients": list(gradients)} for output in outputs]


def call(
    function: Callable[..., torch.Tensor], layers: nn.ModuleList, x: torch.Tensor, keep: list[bool]
) -> object:
    model, mesh = Stack(layers, function), init_device_mesh(x.device.type, (dist.get_world_size(),))
    for module in (*layers, model):
        fully_shard(module, mesh=mesh)
    output = model(x, keep)
    output.square().mean().backward()
    sharded: list[Any] = [
        torch.zeros_like(one) if one.grad is None else one.grad for one in layers.parameters()
    ]
    return {"output": output, "gradients": [one.full_tensor() for one in sharded]}
