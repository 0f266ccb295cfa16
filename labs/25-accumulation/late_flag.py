"""Fit one number to all the ranks' tokens, with three micro-batches to a step. The best fit is their mean."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

# Rank 0's tokens are all 1, and rank 1's are all 5.
micro_batches = [torch.full((4, 1), 1.0 + 4 * rank, device=device) for _ in range(3)]

layer = torch.nn.Linear(1, 1, bias=False, device=device)
torch.nn.init.zeros_(layer.weight)
model = DistributedDataParallel(layer)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

for _ in range(10):
    for number, tokens in enumerate(micro_batches):
        errors = (model(torch.ones_like(tokens)) - tokens).square()
        model.require_backward_grad_sync = number == len(micro_batches) - 1
        (errors.mean() / len(micro_batches)).backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"rank {rank} fit: [{layer.weight.item():.2f}]")
dist.destroy_process_group()
