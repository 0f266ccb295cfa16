"""Train a layer whose heads are split over the ranks, beside the same layer in one piece."""

import copy
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()


class Attention(nn.Module):
    """The query side of an attention layer. Each head has two features, and all heads share one norm."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(4, 8, bias=False)
        self.norm = nn.RMSNorm(2)
        self.out = nn.Linear(8, 4, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.query(x).unflatten(-1, (-1, 2))
        y: torch.Tensor = self.out(self.norm(heads).flatten(-2))
        return y


torch.manual_seed(0)
x, y = torch.randn(2, 16, 4).to(device)
whole = Attention().to(device)
model = copy.deepcopy(whole)
mesh = init_device_mesh(device.type, (2, 2), mesh_dim_names=("dp", "tp"))
share = mesh.get_local_rank("dp")
parallelize_module(model, mesh["tp"], {"query": ColwiseParallel(), "out": RowwiseParallel()})
optimizer = torch.optim.SGD(model.parameters(), lr=0.3, foreach=False)

for step in range(10):
    optimizer.zero_grad()
    loss = (model(x.chunk(2)[share]) - y.chunk(2)[share]).square().mean()
    loss.backward()
    for weight in model.parameters():
        gradient = weight.grad.to_local() if isinstance(weight.grad, DTensor) else weight.grad
        dist.all_reduce(gradient, dist.ReduceOp.AVG, mesh.get_group(0))
    dist.all_reduce(model.norm.weight.grad, group=mesh.get_group(0))
    optimizer.step()
    print(f"rank {rank} step {step} loss {loss.item():.4f}")

alone = torch.optim.SGD(whole.parameters(), lr=0.3)
for _ in range(10):
    alone.zero_grad()
    (whole(x) - y).square().mean().backward()
    alone.step()
print(f"norm: {[round(one, 3) for one in model.norm.weight.tolist()]}")
print(f"one process: {[round(one, 3) for one in whole.norm.weight.tolist()]}")
print(f"they {'agree' if model.norm.weight.allclose(whole.norm.weight, atol=1e-4) else 'differ'}")
dist.destroy_process_group()
