"""Inputs and reference for `reduce_gradients`: the same layer in one process, on the whole batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_norm, self.head_norm = nn.RMSNorm(4), nn.RMSNorm(2)
        self.query, self.out = nn.Linear(4, 8, bias=False), nn.Linear(8, 4, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.query(self.input_norm(x)).unflatten(-1, (-1, 2))
        loss: torch.Tensor = (self.out(self.head_norm(heads).flatten(-2)) - x).square().mean()
        return loss


Inputs = tuple[Layer, torch.Tensor, tuple[str, ...]]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    return [(Layer(), torch.randn(8, 4), ("tp", "dp") if trial % 2 else ("dp", "tp"))] * world_size


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    layer, x, _ = inputs[0]
    layer(x).backward()
    return [{name: part.weight.grad for name, part in layer.named_children()}] * len(inputs)


def call(function: Callable[..., None], layer: Layer, x: torch.Tensor, dimensions: tuple[str, ...]) -> object:
    mesh = init_device_mesh(x.device.type, (2, 2), mesh_dim_names=dimensions)
    parallelize_module(layer, mesh["tp"], {"query": ColwiseParallel(), "out": RowwiseParallel()})
    layer(x.chunk(2)[mesh.get_local_rank("dp")]).backward()
    gradients: dict[str, Any] = {name: part.weight.grad for name, part in layer.named_children()}
    function(
        {name: one.to_local() if isinstance(one, DTensor) else one for name, one in gradients.items()}, mesh
    )
    return {name: one.full_tensor() if isinstance(one, DTensor) else one for name, one in gradients.items()}
