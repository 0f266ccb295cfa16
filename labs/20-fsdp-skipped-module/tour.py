"""Shard two layers with FSDP2, and run one forward and one backward."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

model = nn.Sequential()
model.add_module("vision", nn.Linear(12, 4, bias=False, device=device))
model.add_module("text", nn.Linear(4, 4, bias=False, device=device))
mesh = init_device_mesh(device.type, (world_size,))
for module in (*model, model):
    fully_shard(module, mesh=mesh)

for name, weight in model.named_parameters():
    assert isinstance(weight, DTensor)
    print(f"rank {rank} holds {list(weight.to_local().shape)} of {name}, which is {list(weight.shape)}")
model(torch.ones(1, 12, device=device)).sum().backward()
dist.destroy_process_group()
