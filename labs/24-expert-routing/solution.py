"""Send tokens to their experts and back, with a limit on how many a rank may send to one expert.

Repair `mixture`. Try it with `torchrun --nproc-per-node 3 exercise.py`; grade it with `hanglab check 24`.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_to_all_single_autograd


def exchange(rows: torch.Tensor, sending: torch.Tensor, receiving: torch.Tensor) -> torch.Tensor:
    """An all_to_all that autograd can go back through."""
    assert dist.group.WORLD is not None
    return all_to_all_single_autograd(rows, receiving.tolist(), sending.tolist(), dist.group.WORLD).clone()


def mixture(
    tokens: torch.Tensor, owners: torch.Tensor, expert: torch.nn.Module, capacity: int
) -> torch.Tensor:
    """Return each token plus its expert's output. Rank r holds expert r.

    Of this rank's tokens for one expert, only the first `capacity` go there. The rest are returned as they
    are. The grader runs backward from the result.
    """
    wanted = owners.bincount(minlength=dist.get_world_size())
    sent = wanted.clamp(max=capacity)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)

    order = torch.cat([own[:capacity] for own in owners.argsort(stable=True).split(wanted.tolist())])
    inbox = exchange(tokens[order], sent, received)
    outbox = expert(inbox)
    return tokens.index_add(0, order, exchange(outbox, received, sent))


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    tokens = torch.ones(4, 2, device=device, requires_grad=True)
    result = mixture(
        tokens, torch.tensor([0, 0, 0, 1], device=device), torch.nn.Linear(2, 2, device=device), 2
    )
    result.sum().backward()
    print(f"rank {dist.get_rank()} result: {result[:, 0].tolist()}")
    dist.destroy_process_group()
