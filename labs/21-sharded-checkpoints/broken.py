"""Train a sharded model, and save a checkpoint half-way."""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
folder = Path(tempfile.gettempdir(), f"checkpoint-{os.environ['MASTER_PORT']}")

model = torch.nn.Linear(3, 4, device=device)
fully_shard(model, mesh=init_device_mesh(device.type, (world_size,)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

for step in range(3):
    model(torch.rand(2, 3, device=device)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"rank {rank} finished step {step}")
    if step == 1 and rank == 0:
        save(model.state_dict(), checkpoint_id=folder)
        print(f"saved {sorted(os.listdir(folder))}")
dist.destroy_process_group()
