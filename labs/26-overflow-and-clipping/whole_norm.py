"""Clip a sharded gradient of [3, 4], whose norm is 5, to a norm of 1."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

model = torch.nn.Linear(1, 2, bias=False, device=device)
fully_shard(model, mesh=init_device_mesh(device.type, (world_size,)))
(model(torch.ones(1, 1, device=device)) @ torch.tensor([3.0, 4.0], device=device)).sum().backward()
assert isinstance(model.weight.grad, DTensor)
print(f"before: {model.weight.grad.full_tensor().flatten().tolist()}")

shard = model.weight.grad.to_local()
squares = shard.square().sum()
dist.all_reduce(squares)
norm = squares.sqrt()
shard /= norm.clamp(min=1.0)

print(f"rank {rank} found a norm of {norm.item():.0f}")
print(f"after: {[round(one, 2) for one in model.weight.grad.full_tensor().flatten().tolist()]}")
dist.destroy_process_group()
