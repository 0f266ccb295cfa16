"""Times a step of a 48-layer FSDP2 model, which makes three collectives a layer."""

import torch
import torch.distributed as dist
from switching import compare
from torch import nn
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = nn.Sequential(*(nn.Linear(256, 256) for _ in range(48)))
for layer in model:
    fully_shard(layer)
fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(32, 256)


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


compare(step, repeats=1, rounds=100)
