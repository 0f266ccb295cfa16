"""A mixture of experts with one expert on each rank. In the second step, the last expert gets no tokens."""

import os
import sys

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_to_all_single_autograd
from torch.distributed.device_mesh import init_device_mesh

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
mesh = init_device_mesh(device.type, (world_size,))
torch.manual_seed(rank)
embed, expert = torch.nn.Linear(2, 2, device=device), torch.nn.Linear(2, 2, device=device)


def exchange(rows: torch.Tensor, sending: torch.Tensor, receiving: torch.Tensor) -> torch.Tensor:
    """An all_to_all that autograd can go back through."""
    return all_to_all_single_autograd(rows, receiving.tolist(), sending.tolist(), mesh).clone()


def mixture(tokens: torch.Tensor, owners: torch.Tensor) -> torch.Tensor:
    sent = owners.bincount(minlength=world_size)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    print(f"rank {rank} sends {sent.tolist()} and receives {received.tolist()}")

    order = owners.argsort(stable=True)
    inbox = exchange(tokens[order], sent, received)
    outbox = expert(inbox)
    return tokens.index_add(0, order, exchange(outbox, received, sent))


for step in range(1 if "--one-step" in sys.argv else 2):
    owners = (torch.arange(4, device=device) + rank + 1) % (world_size - step)  # the router's choices
    loss = mixture(embed(torch.randn(4, 2, device=device)), owners).square().mean()
    loss.backward()
    dist.all_reduce(loss.detach())
    print(f"rank {rank} step {step} total loss {loss.item():.3f}")
dist.destroy_process_group()
