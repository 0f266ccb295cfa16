"""Keeps the probe's own errors from the job, and leaves word that the record has a gap."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import TracebackType

from . import layout

_PROBE = os.path.dirname(os.path.abspath(__file__))
_noted: set[str] = set()
MOST_GAPS = 5


class Guard:
    """Everything that the probe does on the job's threads runs in `with guarded:`. The job's calls don't."""

    def __init__(self, on_error: Callable[[str], None]) -> None:
        self._on_error = on_error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or _left_a_signal_handler(trace):
            return False
        if isinstance(error, OSError):
            self._on_error(f"The run folder could not be written: {error.strerror}.")
        else:
            self._on_error(f"hanglab's probe failed with {type(error).__name__}: {str(error)[:200]}")
        return True


def note_gap(reason: str) -> None:
    """From now on, what is missing from this node's record proves nothing."""
    node = os.environ.get(layout.FOLDER_VARIABLE)
    if not node or reason in _noted or len(_noted) >= MOST_GAPS:
        return
    _noted.add(reason)
    path = os.path.join(node, layout.GAPS)
    for write in (_append, _lengthen):
        try:
            write(path, reason)
            return
        except OSError:
            continue


guarded = Guard(note_gap)


def _append(path: str, reason: str) -> None:
    with open(path, "ab", buffering=0) as gaps:
        gaps.write(" ".join(reason.split()).encode(errors="replace") + b"\n")


def _lengthen(path: str, reason: str) -> None:
    """A full disk has no room for the reason, but a hole in a file takes none."""
    os.truncate(path, os.path.getsize(path) + 1)


def _left_a_signal_handler(trace: TracebackType | None) -> bool:
    """The job's handlers run wherever its main thread is, the probe included, and their errors are the job's.

    A handler is known by its second argument, the frame that it interrupted.
    """
    while trace and trace.tb_next:
        caller, trace = trace.tb_frame, trace.tb_next
        if not trace.tb_frame.f_code.co_filename.startswith(_PROBE):
            for value in trace.tb_frame.f_locals.values():
                if any(one is caller for one in (value if type(value) is tuple else (value,))):
                    return True
    return False
