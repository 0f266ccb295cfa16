"""Samples running Python processes with py-spy. It reads their memory, and neither stops nor changes them."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psutil

from hanglab_launchers.probe import locks
from hanglab_launchers.process.launch import LaunchError

Json = dict[str, Any]

DUMP_LIMIT = 5.0
TRIES = 4  # a process that runs on can change under the reader
PAUSE = 0.3
LATER_LOOKS = 3
COMPUTING = 0.03  # of one core
_KEPT_LOCALS = ("src", "dst", "rank", "global_rank")


def no_permission(pid: int) -> LaunchError:
    return LaunchError(
        f'Not allowed to read process {pid}. Run `sudo env "PATH=$PATH" hanglab attach`, or allow it with '
        "`sudo sysctl kernel.yama.ptrace_scope=0`. A container needs `--cap-add SYS_PTRACE`."
    )


def dump_all(pids: Sequence[int]) -> dict[int, list[Json]]:
    """Each process's threads as py-spy gives them. One that has ended, or can't be read, is left out."""
    with ThreadPoolExecutor(8) as pool:
        return {pid: threads for pid, threads in zip(pids, pool.map(_dump, pids), strict=True) if threads}


def _dump(pid: int) -> list[Json]:
    program = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
    if not program:
        raise LaunchError(f"`attach` needs py-spy. Install it with {sys.executable} -m pip install py-spy")
    command = [program, "dump", "--nonblocking", "--json", "--locals", "--full-filenames", f"--pid={pid}"]
    for _ in range(TRIES):
        try:
            done = subprocess.run(command, capture_output=True, timeout=DUMP_LIMIT, stdin=subprocess.DEVNULL)
        except subprocess.TimeoutExpired:
            break
        if b"ermission" in done.stderr or b"not permitted" in done.stderr:
            raise no_permission(pid)
        with suppress(ValueError):
            return list(json.loads(done.stdout))
    return []


def watch(first: dict[int, list[Json]]) -> dict[int, Json]:
    """Looks again a few times, and says of each process where it is and whether it moved or used the CPU."""
    started, cpu = time.monotonic(), {pid: _cpu_seconds(pid) for pid in first}
    latest, moved = dict(first), set[int]()
    for look in range(1, LATER_LOOKS + 1):
        time.sleep(max(started + look * PAUSE - time.monotonic(), 0))
        for pid, threads in dump_all([pid for pid in first if pid not in moved]).items():
            if _position(threads) != _position(latest[pid]):
                moved.add(pid)
            latest[pid] = threads
    seconds = time.monotonic() - started
    return {
        pid: {
            "pid": pid,
            "threads": [_described(pid, thread) for thread in threads],
            "seconds": seconds,
            "is_moving": pid in moved,
            "is_computing": _cpu_seconds(pid) - cpu[pid] > COMPUTING * seconds,
            "is_suspended": _is_suspended(pid),
        }
        for pid, threads in latest.items()
    }


def main_thread(threads: list[Json]) -> Json:
    """A thread's ids are not always there to tell, but py-spy lists the oldest last."""
    return next((one for one in threads if one["thread_name"] == "MainThread"), threads[-1])


def _position(threads: list[Json]) -> list[Any]:
    """Of the main thread alone, since heartbeats move in a stuck job too. A loop shows in its counters."""
    frames = main_thread(threads)["frames"]
    # A library that polls, as a DataLoader does, is at other lines and counts from time to time.
    own = [frame for frame in frames if "/lib/python" not in frame["filename"]] or frames
    numbers = [
        one["repr"] for frame in own for one in frame["locals"] or () if (one["repr"] or "").isdecimal()
    ]
    return [*((frame["filename"], frame["line"]) for frame in own), *numbers]


def _described(pid: int, thread: Json) -> Json:
    """Without the values of locals, which are the user's data."""
    frames = [
        {
            **{key: frame[key] for key in ("name", "filename", "line")},
            "locals": [
                {"name": one["name"], "repr": one["repr"]}
                for one in frame["locals"] or ()
                if one["name"] in _KEPT_LOCALS and (one["repr"] or "").isdecimal()
            ],
        }
        for frame in thread["frames"]
    ]
    return {"thread_name": thread["thread_name"], "frames": frames, "lock": _lock(pid, thread)}


def _lock(pid: int, thread: Json) -> list[Any] | None:
    for frame in thread["frames"][:1]:
        paths = [one["repr"] for one in frame["locals"] or () if one["name"] == "lock_filename"]
        if "/filelock/" in frame["filename"] and paths and paths[0]:
            path = paths[0].strip('"')
            return [path, locks.holder_of(os.path.join(f"/proc/{pid}/cwd", path)), True]
    found = locks.blocking(pid) if thread["thread_name"] in ("MainThread", None) else None
    return [*found, True] if found else None


def _cpu_seconds(pid: int) -> float:
    with suppress(psutil.Error):
        return sum(psutil.Process(pid).cpu_times()[:2])
    return 0.0


def _is_suspended(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False
