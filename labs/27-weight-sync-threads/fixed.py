"""Train on the main thread, while another thread gathers the sharded weights for an inference server."""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

shard = torch.full((2,), 100.0 * (rank + 1), device=device)
is_unlucky = rank == 1 and "--lucky" not in sys.argv
server_busy_for, backward_takes = (0.5, 0.0) if is_unlucky else (0.0, 0.5)


def publish(weights: torch.Tensor) -> None:
    time.sleep(server_busy_for)
    print(f"published: {weights.tolist()}")


def train() -> None:
    time.sleep(backward_takes)
    gradient = torch.ones(2 * world_size, device=device)
    dist.all_reduce(gradient)
    print(f"gradient: {gradient.tolist()}")


weights = torch.empty(2 * world_size, device=device)
dist.all_gather(list(weights.chunk(world_size)), shard)
publisher = threading.Thread(target=publish, args=(weights.cpu(),), name="publisher")
publisher.start()
train()
publisher.join()
dist.destroy_process_group()
