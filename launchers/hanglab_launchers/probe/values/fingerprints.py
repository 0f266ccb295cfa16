"""Takes fingerprints of tensors, and writes them down without making the host wait for the GPU."""

from __future__ import annotations

import json
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from .. import layout

ELEMENTS = 256
_PRIME = (
    2_654_435_761  # steps of this size visit every element of a small tensor, and spread over a large one
)
LAST_WAIT = 1.0

Row = Callable[[list[float | None]], list[Any]]


def local_part(tensor: Any) -> Any:
    """The plain tensor that this rank holds, or None for a kind that is not safe to read."""
    torch = sys.modules["torch"]
    tensor = getattr(tensor, "_local_tensor", tensor)
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
        return None
    if (
        tensor.is_nested
        or tensor.is_quantized
        or tensor.is_complex()
        or not (tensor.is_cpu or tensor.is_cuda)
    ):
        return None
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 2
    # FSDP frees the storage of a parameter that it has sharded again.
    return tensor if tensor.numel() and tensor.untyped_storage().nbytes() and not is_narrow else None


def elements_of(tensor: Any) -> Any:
    """The same few on every rank."""
    return tensor.detach().take(_places(tensor.numel(), tensor.device))


def may_read() -> bool:
    """A graph that is being captured would replay the reading."""
    cuda = sys.modules["torch"].cuda
    return not (cuda.is_initialized() and cuda.is_current_stream_capturing())


@cache
def _places(size: int, device: Any) -> Any:
    return sys.modules["torch"].arange(ELEMENTS, device=device) * _PRIME % size


@cache
def _weights(device: Any) -> Any:
    torch = sys.modules["torch"]
    return (torch.arange(ELEMENTS, device=device, dtype=torch.float64) + 1).sqrt().cos()


class ValueLog:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, layout.VALUES)
        self._waiting: deque[tuple[Row, list[Any], Any, Any]] = deque()

    def write(self, row: list[Any]) -> None:
        with open(self._path, "a", encoding="ascii") as file:
            file.write(json.dumps(row) + "\n")

    def write_later(self, row: Row, taken: Sequence[Any]) -> None:
        """`row` is given a weighted sum for each of `taken`, or None. A row that ends empty is left out."""
        torch = sys.modules["torch"]
        device = next((one.device for one in taken if one is not None), None)
        usable = [one is not None and one.device == device for one in taken]
        sums = event = None
        if device is not None:
            stacked = torch.stack(
                [one.double() for one, is_usable in zip(taken, usable, strict=True) if is_usable]
            )
            sums = (stacked * _weights(device)).sum(dim=1).to("cpu", non_blocking=True)
            if device.type == "cuda":
                event = torch.cuda.current_stream(device).record_event()
        self._waiting.append((row, usable, sums, event))
        self.flush()

    def flush(self, *, patience: float = 0.0) -> None:
        deadline = time.monotonic() + patience
        while self._waiting:
            row, usable, sums, event = self._waiting[0]
            if event is None or event.query():
                self._waiting.popleft()
                numbers = iter(() if sums is None else sums.tolist())
                if (made := row([next(numbers) if is_usable else None for is_usable in usable]))[-1] != []:
                    self.write(made)
            elif time.monotonic() < deadline:
                time.sleep(0.005)
            else:
                return
