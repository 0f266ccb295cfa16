"""What a well-run cluster sets up for every job, so that a stuck one can be looked at."""

import ctypes
import os
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist

PR_SET_PTRACER = 0x59616D61
PR_SET_PTRACER_ANY = -1


def allow_inspection() -> None:
    """Does nothing unless DUMP_PREFIX is set."""
    if not (prefix := os.environ.get("DUMP_PREFIX")):
        return
    if sys.platform == "linux":
        # Under Yama, only a process's ancestors may trace it. This admits the same user's other processes.
        # The call fails on a kernel without Yama, where it isn't needed.
        ctypes.CDLL(None).prctl(PR_SET_PTRACER, *map(ctypes.c_long, (PR_SET_PTRACER_ANY, 0, 0, 0)))
    file = Path(f"{prefix}{dist.get_rank()}")
    import_module("torch._inductor")  # a dump needs it for its stacks, and it takes seconds to load
    threading.Thread(target=keep_dumping, args=(file,), name="dumper", daemon=True).start()


def keep_dumping(file: Path) -> None:
    """NCCL writes the Flight Recorder's dump at a timeout, or when asked through a pipe. gloo never does."""
    while True:
        time.sleep(0.5)
        dump(file)


def dump(file: Path) -> None:
    partial = file.with_name(f".{file.name}")
    partial.write_bytes(torch._C._distributed_c10d._dump_fr_trace())  # type: ignore[attr-defined]
    partial.replace(file)
