"""A training job on a mesh of two by two ranks, which evaluates after every 2,000 tokens."""

import os

import torch
import torch.distributed as dist
from site_setup import allow_inspection
from torch.distributed.device_mesh import init_device_mesh

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
allow_inspection()
mesh = init_device_mesh(device.type, (2, 2), mesh_dim_names=("dp", "tp"))
EVALUATE_EVERY = 2000


def count_tokens(step: int) -> int:
    """This rank's share of the step's sequences, without their padding."""
    return [480, 470, 510, 490][rank] + step


def reduce(size: int, dimension: str) -> float:
    values = torch.ones(size, device=device)
    dist.all_reduce(values, group=mesh.get_group(dimension))
    return values.mean().item()


def train_step() -> None:
    reduce(64, "tp")  # activations
    reduce(256, "dp")  # gradients


def evaluate() -> float:
    score = torch.ones(1, device=device)
    dist.all_reduce(score)
    return score.item()


seen = 0
for step in range(8):
    train_step()
    tokens = torch.tensor(count_tokens(step), device=device)
    dist.all_reduce(tokens)
    seen += int(tokens) // world_size
    print(f"rank {rank} step {step} done, {seen} tokens since the last evaluation")
    if seen >= EVALUATE_EVERY:
        print(f"rank {rank} score {evaluate()}")
        seen = 0
print(f"rank {rank} finished")
dist.destroy_process_group()
