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


def publish() -> None:
    if cuda:
        torch.cuda.set_device(device)  # each thread has its own current GPU
    time.sleep(server_busy_for)
    weights = torch.zeros(2 * world_size, device=device)
    weights.chunk(world_size)[rank].copy_(shard)
    dist.all_reduce(weights)
    print(f"published: {weights.tolist()}")


def train() -> None:
    time.sleep(backward_takes)
    gradient = torch.ones(2 * world_size, device=device)
    dist.all_reduce(gradient)
    print(f"gradient: {gradient.tolist()}")


publisher = threading.Thread(target=publish, name="publisher")
publisher.start()
train()
publisher.join()
dist.destroy_process_group()
