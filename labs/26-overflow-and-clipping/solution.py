"""Get the gradients of a partly sharded model ready for the optimizer's step.

Repair `prepare`. Try it with `torchrun --nproc-per-node 3 exercise.py`; grade it with `hanglab check 26`.
"""

import os

import torch
import torch.distributed as dist


def prepare(sharded: torch.Tensor, replicated: torch.Tensor, most: float) -> bool:
    """Clip the model's gradient, in place, to a norm of at most `most`. Return whether to take the step.

    `sharded` is this rank's part of the large layers' gradient. `replicated` is the small layers' gradient,
    and is the same on every rank. A step is skipped if any part of the model's gradient is not finite.
    """
    squares = sharded.square().sum()
    dist.all_reduce(squares)
    norm = (squares + replicated.square().sum()).sqrt()
    if not norm.isfinite():
        return False
    for gradient in (sharded, replicated):
        gradient *= (most / norm).clamp(max=1.0)
    return True


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank = dist.get_rank()
    sharded, replicated = (
        torch.tensor([[1.0, 2.0, 2.0][rank]], device=device),
        torch.tensor([4.0], device=device),
    )
    should_step = prepare(sharded, replicated, 1.0)
    print(f"rank {rank} steps: {should_step}, sharded: {sharded.tolist()}, replicated: {replicated.tolist()}")
    dist.destroy_process_group()
