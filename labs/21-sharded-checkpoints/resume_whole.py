"""Train for eight steps. Then take the checkpoint from after the fourth, and train the last four again."""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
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
mesh = init_device_mesh(device.type, (world_size,))


def build() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    model = torch.nn.Linear(1, 4, bias=False, device=device)
    torch.nn.init.ones_(model.weight)
    fully_shard(model, mesh=mesh)
    return model, torch.optim.SGD(model.parameters(), lr=0.04, momentum=0.9)


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[float]:
    losses = []
    for _ in range(4):
        loss = model(torch.full((1, 1), 1 + rank / 2, device=device)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 2))
    return losses


model, optimizer = build()
train(model, optimizer)
weights, moments = get_state_dict(model, optimizer)
save({"model": weights, "optimizer": moments}, checkpoint_id=folder)
print(f"uninterrupted: {train(model, optimizer)}")

model, optimizer = build()
weights, moments = get_state_dict(model, optimizer)
load({"model": weights, "optimizer": moments}, checkpoint_id=folder)
set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
print(f"resumed: {train(model, optimizer)}")
dist.destroy_process_group()
