"""Keep a checkpoint of a sharded model whenever validation improves.

Repair `keep_best`. Try it with `torchrun --nproc-per-node 2 exercise.py`; grade it with `hanglab check 21`.
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.checkpoint.state_dict_saver import save
from torch.distributed.fsdp import fully_shard


def keep_best(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, is_best: bool | None, folder: str
) -> None:
    """If this is the best model so far, save what it takes to go on training from it, and otherwise nothing.

    Only rank 0 has validated, so `is_best` is None elsewhere. The loader reads the keys "model" and
    "optimizer".
    """
    if is_best:
        save({"model": get_model_state_dict(model)}, checkpoint_id=folder)


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    model = torch.nn.Linear(3, 4, device=device)
    fully_shard(model)
    optimizer = torch.optim.Adam(model.parameters())
    folder = os.path.join(tempfile.gettempdir(), f"checkpoint-{os.environ['MASTER_PORT']}")
    keep_best(model, optimizer, True if dist.get_rank() == 0 else None, folder)
    dist.barrier()
    print(f"saved {sorted(os.listdir(folder))}")
    dist.destroy_process_group()
