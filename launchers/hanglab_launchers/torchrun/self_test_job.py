"""The smallest job that shows that a backend works here. Run under torchrun, with the backend's name."""

import os
import sys

import torch
import torch.distributed as dist


def main(backend: str) -> None:
    device = torch.device("cpu")
    if backend == "nccl":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    total = torch.ones(1, device=device)
    dist.all_reduce(total)
    if total.item() != dist.get_world_size():
        raise RuntimeError(f"all_reduce gave {total.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
