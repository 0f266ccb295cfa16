"""In a launcher, notes how its ranks ended and which of them it signalled.

Only a parent learns a process's exit status, and only the sender knows that a SIGTERM was a teardown.
Hooking the standard library serves torchrun, mp.spawn, accelerate and Lightning alike.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

from . import current, layout
from .guard import guarded
from .imports import after_import


def install() -> None:
    after_import("subprocess", lambda module: _hook_reaping(module.Popen, "_handle_exitstatus"))
    for name in ("multiprocessing.popen_fork", "multiprocessing.popen_forkserver"):
        after_import(name, lambda module: _hook_reaping(module.Popen, "poll"))
    os.kill = _noting_signal(os.kill)
    os.killpg = _noting_signal(os.killpg)
    raise_signal = signal.raise_signal

    @wraps(raise_signal)
    def signal_self(number: int, /) -> None:
        current.note_leaving()
        raise_signal(number)

    signal.raise_signal = signal_self


def _note(pid: int, kind: str, **facts: int) -> None:
    with guarded:
        folder = layout.rank_folder(pid)
        if folder and os.path.isdir(folder):
            layout.append_life(folder, kind, **facts)


def _signal_being_handled() -> int:
    """The signal from outside that has this launcher tearing its ranks down, or 0."""
    error = sys.exc_info()[1]
    if isinstance(error, KeyboardInterrupt):
        return int(signal.SIGINT)
    return int(getattr(error, "sigval", 0))  # torchrun's SignalException


def _hook_reaping(popen: type, method: str) -> None:
    original = getattr(popen, method)

    @wraps(original)
    def reap(self: Any, *args: Any, **kwargs: Any) -> Any:
        known = self.returncode is not None
        result = original(self, *args, **kwargs)
        if not known and self.returncode is not None:
            _note(self.pid, "exit", code=self.returncode)
        return result

    setattr(popen, method, reap)


def _noting_signal(send: Callable[[int, int], None]) -> Callable[[int, int], None]:
    @wraps(send)
    def kill(pid: int, number: int) -> None:
        with guarded:
            if number and pid == os.getpid():
                current.note_leaving()
            elif isinstance(number, int) and number:
                _note(pid, "signalled", signal=int(number), received=_signal_being_handled())
        send(pid, number)

    return kill
