"""Asks the operating system about a node's ranks."""

import fcntl
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from hanglab_launchers.probe import layout
from hanglab_launchers.probe.recorder import STACK_SIGNAL

MOST_CHILDREN = 32
STACK_LIMIT = 0.3
_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


def lock_holder(rank_folder: Path) -> int | None:
    """The rank's pid as we see it, even across PID namespaces; None once it is dead."""
    linux = sys.platform == "linux"
    fields = "hhqqi4x" if linux else "qqihh"
    query = (fcntl.F_WRLCK, 0, 0, 0, 0) if linux else (0, 0, 0, fcntl.F_WRLCK, 0)
    with open(rank_folder / layout.LOCK, "rb") as lock:
        answer = struct.unpack(fields, fcntl.fcntl(lock, fcntl.F_GETLK, struct.pack(fields, *query)))
    kind, pid = (answer[0], answer[4]) if linux else (answer[3], answer[2])
    return None if kind == fcntl.F_UNLCK else int(pid)


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.Error:
        return []


def request_stack(rank_folder: Path, keeper_pid: int) -> None:
    """For a rank whose sampler can't run, because it holds the GIL or has been stopped."""
    with suppress(OSError, psutil.Error):
        pid = lock_holder(rank_folder)
        for process in descendants(keeper_pid):
            if process.pid == pid and process.status() == psutil.STATUS_STOPPED:
                layout.append_life(str(rank_folder), "stopped")
            elif process.pid == pid:
                os.kill(pid, STACK_SIGNAL)


def note_childrens_stacks(rank_folder: Path) -> None:
    """Only children that hold the file open, and handle the signal, are sent it: it would end any other."""
    dumps, stacks = rank_folder.resolve() / layout.CHILD_STACKS, {}
    with suppress(OSError, psutil.Error):
        pid = lock_holder(rank_folder)
        for child in descendants(pid)[:MOST_CHILDREN] if pid else ():
            with suppress(OSError, psutil.Error):
                if any(file.path == str(dumps) for file in child.open_files()) and _handles_signal(child.pid):
                    os.truncate(dumps, 0)
                    child.send_signal(STACK_SIGNAL)
                    stacks[child.pid] = _when_written(dumps)
    if stacks:
        layout.append_life(str(rank_folder), "children", stacks=stacks)


def _handles_signal(pid: int) -> bool:
    caught = Path(f"/proc/{pid}/status").read_text(errors="replace").partition("SigCgt:")[2].split()[0]
    return bool(int(caught, 16) >> (STACK_SIGNAL - 1) & 1)


def _when_written(file: Path) -> str:
    deadline, text = time.monotonic() + STACK_LIMIT, ""
    while time.monotonic() < deadline:
        time.sleep(0.01)
        if text == (text := file.read_text(errors="replace")) != "":
            break
    return text


def only_ranks_remain(rank_folders: list[Path], keeper_pid: int) -> bool:
    """Whether every process of the job is a rank, or the parent or shim of one.

    A rank's child does not count: Lightning's rank 0 starts the other ranks itself.
    """
    try:
        ranks = [psutil.Process(pid) for folder in rank_folders if (pid := lock_holder(folder))]
        known = {int(folder.name.rpartition("-")[2]) for folder in rank_folders}
        for rank in ranks:
            known.update(one.pid for one in (rank, *rank.parents()))
        return all(
            process.pid in known
            or process.status() == psutil.STATUS_ZOMBIE
            or any(helper in " ".join(process.cmdline()) for helper in _HELPERS)
            for process in descendants(keeper_pid)
        )
    except (OSError, psutil.Error):
        return False
