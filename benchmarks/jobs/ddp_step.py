"""Times a DDP step that takes a little over 10 ms."""

import torch
import torch.distributed as dist
from switching import compare
from torch import nn

dist.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.Linear(256, 256) for _ in range(4))))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(320, 256)


def step() -> None:
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()


compare(step, repeats=10, rounds=250)
