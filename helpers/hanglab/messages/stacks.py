"""What a Python stack says that its thread is doing, from the library functions in it."""

import re
import sys
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from hanglab.model.evidence import Frame

_LIBRARY = re.compile(r"(?:site|dist)-packages|/lib/python|/(?:torch|ray|hanglab_launchers)/", re.IGNORECASE)
# py-spy shortens a path to its package, and old releases to the file's name.
_PACKAGES = frozenset({
    *sys.stdlib_module_names, "accelerate", "c10d_logger", "dataloader", "datasets", "deepspeed",
    "distributed_c10d", "filelock", "lightning", "lightning_fabric", "numpy", "pytorch_lightning", "ray",
    "torch", "tqdm", "transformers", "wandb",
})  # fmt: skip


class Doing(Enum):
    CALL = auto()  # it is in torch.distributed
    GPU = auto()  # it waits for backward or for the GPU, and so perhaps for a call that was queued earlier
    LOADER = auto()
    LOCK = auto()
    THREAD = auto()  # it waits on a queue, an event or a thread
    OTHER = auto()


class Activity(NamedTuple):
    doing: Doing
    call: str = ""

    def __str__(self) -> str:
        return {
            Doing.LOADER: "waiting for its DataLoader",
            Doing.LOCK: "waiting for a file lock",
            Doing.THREAD: "waiting on a queue or a thread",
            Doing.OTHER: "outside torch.distributed",
        }.get(self.doing, f"in {self.call}")

    @property
    def is_waiting_for_ranks(self) -> bool:
        return self.doing in (Doing.CALL, Doing.GPU)


def is_library(file: str) -> bool:
    return bool(_LIBRARY.search(file)) or file.startswith("<frozen")


def is_shortened_library(file: str) -> bool:
    return is_library(file) or file.partition("/")[0].removesuffix(".py") in _PACKAGES


def is_loader_worker(stack: Sequence[Frame]) -> bool:
    return any(frame.function == "_worker_loop" for frame in stack)


def is_launcher(stack: Sequence[Frame]) -> bool:
    """A forked rank has its launcher's frames too, further out."""
    last = next(
        (frame for frame in reversed(stack) if re.search(r"elastic/agent/|spawn\.py", frame.file)), None
    )
    return bool(last and ("elastic" in last.file or last.function == "join"))


def activity(stack: Sequence[Frame], line: str | None = None) -> Activity:
    """`line` is the text of the user's innermost line, where that is known."""
    own = max((place for place, frame in enumerate(stack) if frame.user), default=-1)
    below = stack[own + 1 :]
    in_c10d = [frame.function for frame in below if frame.file.endswith("distributed_c10d.py")]
    if public := [name for name in in_c10d if not name.startswith("_")]:
        return Activity(Doing.CALL, public[0])
    for frame in below:
        if frame.file.endswith("dataloader.py") and frame.function in ("_try_get_data", "_get_data"):
            return Activity(Doing.LOADER)
        if "filelock/" in frame.file:
            return Activity(Doing.LOCK)
    for frame in reversed(below):
        if frame.function == "_engine_run_backward" or frame.file.endswith("torch/autograd/__init__.py"):
            return Activity(Doing.GPU, "backward")
        if frame.function == "synchronize" and "cuda" in frame.file:
            return Activity(Doing.GPU, "torch.cuda.synchronize")
    if below and re.search(r"nn/parallel/distributed\.py|torch/distributed/", below[-1].file):
        return Activity(Doing.CALL, f"torch's {below[-1].function}()")
    if below and below[-1].file.endswith("threading.py"):
        return Activity(Doing.THREAD)
    if not below and line:
        return _from_line(line)
    return Activity(Doing.OTHER)


def _from_line(line: str) -> Activity:
    """Native functions leave no frame."""
    if re.search(r"\b(flock|lockf)\(", line):
        return Activity(Doing.LOCK)
    if ".wait(" in line:
        return Activity(Doing.CALL, "wait()")
    if found := re.search(r"\.(item|cpu|tolist)\(\)", line):
        return Activity(Doing.GPU, f"{found[1]}()")
    return Activity(Doing.OTHER)
