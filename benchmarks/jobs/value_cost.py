"""Prints the share of a DDP run that goes on fingerprints: value_cost.py LAYERS WIDTH ROWS STEPS."""

import sys
import time

import torch
import torch.distributed as dist
from torch import nn

layers, width, rows, steps = map(int, sys.argv[1:])
dist.init_process_group("gloo")
values, spent = sys.modules["_hanglab_probe.current"].recorder.values, [0.0]


class Timed(type(values.guarded)):
    """All work on values is done inside this guard."""

    def __enter__(self) -> None:
        spent[0] -= time.perf_counter()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        spent[0] += time.perf_counter()


values.guarded = Timed(print)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.Linear(width, width) for _ in range(layers))))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
start = time.perf_counter()
for _ in range(steps):
    optimizer.zero_grad()
    model(torch.randn(rows, width)).square().mean().backward()
    optimizer.step()
if dist.get_rank() == 0:
    print(spent[0] / (time.perf_counter() - start - spent[0]))
dist.barrier()
dist.destroy_process_group()
