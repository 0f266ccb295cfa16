"""Reduce the gradients of a layer that is tensor parallel and data parallel at once.

Repair `reduce_gradients`. Try it with `torchrun --nproc-per-node 4 exercise.py`; grade it with
`hanglab check 22`.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh


def reduce_gradients(gradients: dict[str, torch.Tensor], mesh: DeviceMesh) -> None:
    """Turn this rank's gradients, in place, into those of the mean loss over the whole batch.

    The mesh has the dimensions "dp" and "tp", in either order. The layer runs in this order:

    - "input_norm" is replicated, and applied to the whole input.
    - "query" is split by heads.
    - "head_norm" is replicated, and applied to this rank's heads.
    - "out" is split by heads.
    """
    for name in sorted(gradients):
        dist.all_reduce(gradients[name], dist.ReduceOp.AVG, mesh.get_group("dp"))
    dist.all_reduce(gradients["head_norm"], dist.ReduceOp.SUM, mesh.get_group("tp"))


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    mesh = init_device_mesh(device.type, (2, 2), mesh_dim_names=("dp", "tp"))
    names = ("input_norm", "query", "head_norm", "out")
    gradients = {name: torch.tensor(10.0 ** dist.get_rank(), device=device) for name in names}
    reduce_gradients(gradients, mesh)
    print(f"rank {dist.get_rank()}: { {name: gradient.item() for name, gradient in gradients.items()} }")
    dist.destroy_process_group()
