"""Accumulate a language model's gradient over micro-batches of padded sequences.

Repair `accumulate`. Try it with `torchrun --nproc-per-node 2 exercise.py`; grade it with `hanglab check 25`.
"""

import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

PADDING = -100


def accumulate(
    model: DistributedDataParallel, micro_batches: list[tuple[torch.Tensor, torch.Tensor]]
) -> None:
    """Leave in `.grad` the gradient of the mean loss over every real token of every rank.

    A micro-batch is features and labels, and a label of PADDING is no token. Reduce the gradients only once.
    """
    tokens = torch.cat([labels != PADDING for _, labels in micro_batches]).sum()
    dist.all_reduce(tokens)
    for number, (features, labels) in enumerate(micro_batches, start=1):
        with nullcontext() if number == len(micro_batches) else model.no_sync():
            loss = cross_entropy(model(features), labels, ignore_index=PADDING, reduction="sum")
            (loss * dist.get_world_size() / tokens).backward()


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    torch.manual_seed(0)
    layer = torch.nn.Linear(1, 2, bias=False, device=device)
    labels = torch.tensor([0, 0, 0] if dist.get_rank() == 0 else [1, PADDING, PADDING], device=device)
    accumulate(DistributedDataParallel(layer), [(torch.ones(3, 1, device=device), labels)] * 2)
    print(f"rank {dist.get_rank()} gradient: {layer.weight.grad}")
    dist.destroy_process_group()
