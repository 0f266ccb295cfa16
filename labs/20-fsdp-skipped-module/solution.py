"""LayerDrop: in each step, every rank leaves out some of the model's residual layers at random.

Repair `forward`. Try it with `torchrun --nproc-per-node 2 exercise.py`; grade it with `hanglab check 20`.
"""

import os
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard


def forward(layers: Iterable[nn.Module], x: torch.Tensor, keep: list[bool]) -> torch.Tensor:
    """Return x after the layers that this rank keeps. Each layer is an FSDP module of its own.

    `keep` differs from rank to rank, and has to be obeyed. The grader runs backward from the result.
    """
    for layer, is_kept in zip(layers, keep, strict=True):
        x = x + is_kept * layer(x).tanh()
    return x


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)

    class Stack(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(3))

        def forward(self, x: torch.Tensor, keep: list[bool]) -> torch.Tensor:
            return forward(self.layers, x, keep)

    model = Stack().to(device)
    for module in (*model.layers, model):
        fully_shard(module)
    # Both ranks drop one layer, so they make equally many calls.
    x = model(torch.ones(1, 2, device=device), [number != rank for number in range(3)])
    print(f"rank {rank} result: {x.tolist()}")
    dist.destroy_process_group()
