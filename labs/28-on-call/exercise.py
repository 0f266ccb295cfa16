"""Train on a machine that may be taken away, and so take a snapshot of the weights every few minutes.

Repair `train`. Try it with `torchrun --nproc-per-node 3 exercise.py`; grade it with `hanglab check 28`.
"""

import os

import torch
import torch.distributed as dist


def train(
    shard: torch.Tensor, gradients: torch.Tensor, clock: list[float], every: float
) -> dict[int, torch.Tensor]:
    """Return the whole weights by step, for the steps after which a snapshot was due.

    `clock` is what this rank's clock shows after each step, in minutes from 0. A snapshot is due as soon as
    any rank's clock shows `every` minutes more than it did at the last snapshot.
    """
    snapshots, last = {}, 0.0
    for step, gradient in enumerate(gradients):
        dist.all_reduce(gradient, dist.ReduceOp.AVG)
        shard -= 0.1 * gradient.chunk(dist.get_world_size())[dist.get_rank()]
        if clock[step] - last >= every:
            snapshots[step] = torch.empty_like(gradient)
            dist.all_gather(list(snapshots[step].chunk(dist.get_world_size())), shard)
            last = clock[step]
    return snapshots


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank, world_size = dist.get_rank(), dist.get_world_size()
    clock = [(4.99 + 0.01 * rank) * step for step in range(1, 7)]
    snapshots = train(torch.zeros(1, device=device), torch.ones(6, world_size, device=device), clock, 10.0)
    print(f"rank {rank} took snapshots after steps {list(snapshots)}")
    dist.destroy_process_group()
