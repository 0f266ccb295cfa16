"""Which lock a thread waits for: one of another thread's, or a file lock, whose holder Linux tells."""

from __future__ import annotations

import ast
import linecache
import os
import re
import signal
import threading
from contextlib import suppress
from types import FrameType
from typing import Any

from . import source_code

# Such as "1: -> FLOCK  ADVISORY  WRITE 412 fd:01:1234 0 EOF", where the arrow marks a waiter.
_ROW = re.compile(r"^\d+: +(-> )?(?:FLOCK|POSIX) +\w+ +\w+ (\d+) \w+:\w+:(\d+) ", re.MULTILINE)
_TAKES_A_LOCK = re.compile(r"\b(flock|lockf|fcntl)\(")
_THREAD_LOCKS = (type(threading.Lock()), type(threading.RLock()))


def awaits_thread_lock(top: FrameType) -> bool:
    """For a thread that stands still in `with lock:` or `lock.acquire()`. Neither has a frame of its own."""
    line = linecache.getline(top.f_code.co_filename, top.f_lineno).partition("#")[0].strip()
    taken = re.fullmatch(r"with ([\w.]+):|([\w.]+)\.acquire\(\)", line)
    node = ast.parse(taken[1] or taken[2], mode="eval").body if taken else None
    return node is not None and type(source_code.value_in(top, node)) in _THREAD_LOCKS


def of_thread(top: FrameType) -> list[Any] | None:
    """The path, the holder's pid and whether the wait is endless. Asking is slow, so it needs a hint."""
    has_alarm = bool(signal.getitimer(signal.ITIMER_REAL)[0])
    if "/filelock/" in top.f_code.co_filename and (path := top.f_locals.get("lock_filename")):
        wait = top.f_locals.get("wait")  # newer releases gather the arguments here
        limit = getattr(wait, "timeout", top.f_locals.get("timeout"))
        may_cancel = getattr(wait, "cancel_check", top.f_locals.get("cancel_check"))
        is_endless = isinstance(limit, (int, float)) and limit < 0 and not (has_alarm or may_cancel)
        return [str(path), holder_of(str(path)), is_endless]
    if _TAKES_A_LOCK.search(linecache.getline(top.f_code.co_filename, top.f_lineno)):
        found = blocking(os.getpid())
        return [*found, not has_alarm] if found else None
    return None


def blocking(pid: int) -> tuple[str, int | None] | None:
    """The path and the holder of the lock for which the kernel has `pid` waiting."""
    rows = _rows()
    for is_waiter, owner, inode in rows:
        if is_waiter and owner == pid:
            return _path_of(pid, inode), _holder(rows, inode)
    return None


def holder_of(path: str) -> int | None:
    with suppress(OSError):
        return _holder(_rows(), os.stat(path).st_ino)
    return None


def _rows() -> list[tuple[bool, int, int]]:
    with suppress(OSError), open("/proc/locks", encoding="ascii") as table:
        return [(bool(arrow), int(pid), int(inode)) for arrow, pid, inode in _ROW.findall(table.read())]
    return []


def _holder(rows: list[tuple[bool, int, int]], inode: int) -> int | None:
    holders = {pid for is_waiter, pid, locked in rows if locked == inode and not is_waiter}
    return holders.pop() if len(holders) == 1 else None


def _path_of(pid: int, inode: int) -> str:
    with suppress(OSError):
        for link in os.scandir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if link.stat().st_ino == inode:
                    return os.readlink(link)
    return ""
