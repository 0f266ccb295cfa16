"""Inputs and reference for `train`: the same two steps in one process. Each rank is slow in its own way."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

DELAY = 0.3
Inputs = tuple[torch.Tensor, torch.Tensor, bool]


def make_inputs(world_size: int, trial: int) -> list[Inputs]:
    weight = torch.randn(1)
    return [(weight, torch.randn(1) + 3, rank == trial % world_size) for rank in range(world_size)]


def reference(inputs: list[Inputs]) -> list[dict[str, Any]]:
    weight, targets, losses = inputs[0][0], torch.cat([target for _, target, _ in inputs]), []
    for _ in range(2):
        losses.append((weight - targets).square().mean().item())
        weight = weight - 0.1 * 2 * (weight - targets).mean()
    return [{"weight": weight, "uploads": losses, "slow calls on the main thread": 0}] * len(inputs)


def call(function: Callable[..., None], weight: torch.Tensor, target: torch.Tensor, is_slow: bool) -> object:
    uploads: list[float] = []
    threads = []

    def step(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        time.sleep(DELAY * is_slow)
        return (weight - target).square(), 2 * (weight - target)

    def log_in() -> None:
        threads.append(threading.current_thread())
        time.sleep(DELAY * (not is_slow))

    def upload(loss: float) -> None:
        threads.append(threading.current_thread())
        uploads.append(loss)

    function(weight, step, upload, log_in)
    on_main = threads.count(threading.main_thread())
    return {"weight": weight, "uploads": uploads, "slow calls on the main thread": on_main}


def check_calls(calls: Sequence[Any]) -> str | None:
    """gloo lets two threads use a group each, so the values alone would pass that."""
    made = [one for one in calls if one.kind != "new_group"]
    if len(made) < len(calls) and len({one.thread is None for one in made}) > 1:
        return (
            "Two threads make collectives, on a group each. On NCCL, the groups need one order on all ranks."
        )
    return None
