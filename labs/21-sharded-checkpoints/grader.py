"""Inputs and reference for `keep_best`: training that resumes from the checkpoint, and training in one go."""

import copy
import os
import random
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

Inputs = tuple[nn.Linear, torch.Tensor, bool | None, str]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    model, name = nn.Linear(3, 4, bias=False), f"best-{random.getrandbits(64)}"
    return [
        (model, torch.randn(4, 2, 3), trial != 1 if rank == 0 else None, name) for rank in range(world_size)
    ]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    model, _, is_best, _ = inputs[0]
    _train(model, _optimizer(model), torch.cat([batches for _, batches, _, _ in inputs], dim=1))
    return [{"saved": is_best, "weights after resuming": model.weight if is_best else None}] * len(inputs)


def call(
    function: Callable[..., None], model: nn.Linear, batches: torch.Tensor, is_best: bool | None, name: str
) -> object:
    folder, fresh = os.path.join(tempfile.gettempdir(), name), copy.deepcopy(model)
    mesh = init_device_mesh(batches.device.type, (dist.get_world_size(),))
    for module in (model, fresh):
        fully_shard(module, mesh=mesh)
    optimizer = _optimizer(model)
    _train(model, optimizer, batches[:2])
    function(model, optimizer, is_best, folder)
    dist.barrier()
    if not os.path.exists(os.path.join(folder, ".metadata")):
        return {"saved": False, "weights after resuming": None}

    optimizer, saved = _optimizer(fresh), FileSystemReader(folder).read_metadata().state_dict_metadata
    weights, moments = get_state_dict(fresh, optimizer)
    has_moments = any(key.startswith("optimizer.") for key in saved)
    load({"model": weights, "optimizer": moments if has_moments else {}}, checkpoint_id=folder)
    set_state_dict(fresh, optimizer, model_state_dict=weights, optim_state_dict=moments)
    _train(fresh, optimizer, batches[2:])
    sharded: Any = fresh.weight
    return {"saved": True, "weights after resuming": sharded.full_tensor()}


def _optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def _train(model: nn.Module, optimizer: torch.optim.Optimizer, batches: torch.Tensor) -> None:
    for batch in batches:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
