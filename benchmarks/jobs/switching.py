"""Times a piece of work with hanglab on and off in turns, within one job.

A virtual machine's speed drifts by more between two jobs than hanglab costs. While hanglab is off, the
probe's kernels are unregistered, its sampler is held, and the supervisor is suspended.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch
import torch.distributed as dist


@contextmanager
def switched_off() -> Iterator[None]:
    package = next(name for name in sys.modules if name.endswith("probe"))
    collectives, current = (sys.modules[f"{package}.{name}"] for name in ("collectives", "current"))
    benchmark = int(os.environ["BENCHMARK_PID"])
    supervisors = [
        one for one in psutil.Process().parents() if one.ppid() == benchmark and not dist.get_rank()
    ]
    recorder, current.recorder = current.recorder, None
    collectives._libraries.pop()._destroy()
    for supervisor in supervisors:
        supervisor.suspend()
    try:
        with recorder.sampling:
            yield
    finally:
        for supervisor in supervisors:
            supervisor.resume()
        collectives._libraries.append(torch.library.Library("c10d", "IMPL"))
        for operator in collectives.operations.OPERATORS:
            collectives._register_kernel(dist.distributed_c10d, operator)
        current.recorder = recorder


def compare(work: Callable[[], object], repeats: int, rounds: int) -> None:
    """Prints the median time without hanglab, and the quartiles of each round's ratio with it."""

    def timed() -> float:
        work()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats

    timed()
    plain, ratios = [], []
    for _ in range(rounds):
        with switched_off():
            plain.append(timed())
        ratios.append(timed() / plain[-1])
    if dist.get_rank() == 0:
        print(json.dumps([statistics.median(plain), *statistics.quantiles(ratios)]))
    dist.barrier()
    dist.destroy_process_group()
