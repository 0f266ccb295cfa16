"""Prints the median time of a step of a 48-layer FSDP2 model, which makes three collectives a layer."""

import statistics
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(48)))
for layer in model:
    fully_shard(layer)
fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(32, 256)

times = []
for _ in range(25):
    start = time.perf_counter()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
    times.append(time.perf_counter() - start)

if dist.get_rank() == 0:
    print(statistics.median(times[5:]))
dist.barrier()
dist.destroy_process_group()
