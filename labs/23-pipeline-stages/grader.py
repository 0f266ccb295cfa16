"""Inputs and reference for `count_micro_batches`: a real pipeline, against its layers in one process."""

import random
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

Inputs = tuple[nn.Linear, torch.Tensor, int]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    # The tightest stage moves along, and the obvious count for it seldom divides the batch.
    rows, tightest = [(10, 4), (12, 5), (14, 6)][trial % 3]
    batch = torch.randn(rows, 4)
    room = [tightest if rank == trial % world_size else random.randint(7, rows) for rank in range(world_size)]
    return [(nn.Linear(4, 4), batch, most_rows) for most_rows in room]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    batch, room = inputs[0][1], min(most_rows for _, _, most_rows in inputs)
    nn.Sequential(*(layer for layer, _, _ in inputs))(batch).square().mean().backward()
    size = max(size for size in range(1, room + 1) if len(batch) % size == 0)
    return [{"micro-batches": len(batch) // size, "gradient": layer.weight.grad} for layer, _, _ in inputs]


def call(function: Callable[..., int], layer: nn.Linear, batch: torch.Tensor, most_rows: int) -> object:
    rank, stages = dist.get_rank(), dist.get_world_size()
    count = function(len(batch), most_rows, batch.device)
    stage = PipelineStage(layer, rank, stages, batch.device)
    schedule = ScheduleGPipe(stage, count, loss_fn=lambda output, _: output.square().mean())
    schedule.step(*([batch] if rank == 0 else []), target=batch if rank == stages - 1 else None)
    return {"micro-batches": count, "gradient": layer.weight.grad}
