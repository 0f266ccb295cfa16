"""Prints the time of one small all_reduce."""

import statistics
import time

import torch
import torch.distributed as dist

CALLS = 1000

dist.init_process_group("gloo")
tensor = torch.zeros(4)
rounds = []
for _ in range(11):
    start = time.perf_counter()
    for _ in range(CALLS):
        dist.all_reduce(tensor)
    rounds.append((time.perf_counter() - start) / CALLS)
if dist.get_rank() == 0:
    print(statistics.median(rounds))
dist.destroy_process_group()
