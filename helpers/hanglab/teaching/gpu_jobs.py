"""`hanglab gpu-check`'s own jobs. Run under torchrun as `gpu_jobs.py cost|capture RESULT`."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist


def cost(device: torch.device) -> dict[str, float]:
    """Seconds for a small all_reduce, and for a DDP step."""
    tensor, batch = torch.zeros(4, device=device), torch.randn(320, 256, device=device)
    layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4))).to(device)
    model = torch.nn.parallel.DistributedDataParallel(layers)

    def seconds(work: Callable[[], object], times: int) -> float:
        rounds = []
        for _ in range(7):
            start = time.perf_counter()
            for _ in range(times):
                work()
            tensor.tolist()  # waits for the GPU
            rounds.append((time.perf_counter() - start) / times)
        return statistics.median(rounds)

    return {
        "all_reduce": seconds(lambda: dist.all_reduce(tensor), 50),
        "DDP step": seconds(lambda: model(batch).sum().backward(), 10),
    }


def capture(device: torch.device) -> dict[str, float]:
    """Captures an all_reduce in a CUDA graph, slowly enough that the probe samples the rank meanwhile."""
    total = torch.ones(1, device=device)
    dist.all_reduce(total)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(total)
        torch.linalg.eigvalsh(torch.rand(2000, 2000))  # one long call on the CPU
    total.fill_(1)
    graph.replay()
    if total.item() != dist.get_world_size():
        raise RuntimeError(f"the replayed all_reduce gave {total.item()}")
    graph.reset()  # NCCL can't destroy a communicator that a graph still uses
    return {}


def main(name: str, result: str) -> None:
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    figures = {"cost": cost, "capture": capture}[name](device)
    if dist.get_rank() == 0:
        Path(result).write_text(json.dumps(figures))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
