"""Times one small all_reduce."""

import os
import sys

import torch
import torch.distributed as dist
from switching import compare

if "one-core" in sys.argv:  # gloo's own thread then needs no other core woken, which is most of a call's time
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
dist.init_process_group("gloo")
tensor = torch.zeros(4)
compare(lambda: dist.all_reduce(tensor), repeats=2000 if dist.get_world_size() == 1 else 200, rounds=15)
