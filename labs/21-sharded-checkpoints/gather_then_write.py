"""Train a sharded model, and save a checkpoint half-way."""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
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
    if step == 1:
        state = get_model_state_dict(model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))
        if rank == 0:
            torch.save(state, f"{folder}.pt")
            print(f"the file holds a weight of {list(torch.load(f'{folder}.pt')['weight'].shape)}")
dist.destroy_process_group()
