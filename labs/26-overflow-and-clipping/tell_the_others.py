"""Train a sharded model in float16, with a loss scale that is halved after each overflow."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

model = torch.nn.Linear(1, world_size, bias=False, device=device)  # each rank holds one weight
torch.nn.init.zeros_(model.weight)
policy = MixedPrecisionPolicy(param_dtype=torch.float16, reduce_dtype=torch.float32)
fully_shard(model, mesh=init_device_mesh(device.type, (world_size,)), mp_policy=policy)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
scale, taken = 1024.0, 0

for step in range(5):
    targets = torch.ones(world_size, device=device)
    if (step, rank) == (2, 0):
        targets[1] = 100.0  # an outlier in rank 0's batch
    loss = (model(torch.ones(1, 1, device=device)).float() - targets).square().sum()
    optimizer.zero_grad()
    (loss * scale).backward()

    assert isinstance(model.weight.grad, DTensor)
    gradient = model.weight.grad.to_local().div_(scale)
    overflow = ~gradient.isfinite().all()
    if overflow:
        dist.all_reduce(overflow.int(), dist.ReduceOp.MAX)
        scale /= 2
    else:
        optimizer.step()
        taken += 1
    print(f"rank {rank} step {step} loss {loss.item():.2f} gradient {gradient.item():.2f} scale {scale:.0f}")

print(f"rank {rank} took {taken} steps")
dist.destroy_process_group()
