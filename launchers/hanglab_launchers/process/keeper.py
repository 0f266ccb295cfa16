"""The process that outlives everything in a job, and can end all of it.

torchrun gives each worker a session of its own, so workers survive a killed parent. The keeper adopts
every orphan below it and watches a socket to its owner. It kills them all when the owner asks. The order
says whether it also does so when the task ends, and when the owner dies.
"""

import ctypes
import importlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from hanglab_launchers.process import signals

PR_SET_CHILD_SUBREAPER = 36
KILL_LIMIT = 10.0
POLL = 0.5  # only a fallback: the socket and SIGCHLD wake the keeper at once
RELAY_POLL = 0.02
STOP = 0  # on the socket, every other byte is a signal to pass on
LONGEST_TEMP_FOLDER = 16  # a Unix socket's whole path must fit in about 100 bytes, and Ray adds 70


def fork(body: Callable[[], int]) -> int:
    """Run `body` in a child that exits with its result, and never returns into the caller's code."""
    pid = os.fork()
    if pid:
        return pid
    unregister_openmp()
    status = 1
    try:
        status = body()
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        unregister_openmp()
        os._exit(status)


def unregister_openmp() -> None:
    """LLVM's OpenMP makes this file on import and at each fork, and removes it only at an ordinary exit."""
    with suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}")


def keep(owner: socket.socket) -> int:
    """Run the task that `owner` sends, as `function(parameters, scratch_folder)`."""
    # By its length, so that a request which follows at once stays on the socket.
    length = int.from_bytes(owner.recv(4, socket.MSG_WAITALL))
    if not length:
        return 1
    text = b""
    while len(text) < length and (part := owner.recv(length - len(text))):
        text += part
    order = json.loads(text)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # A watched command needs no folder of ours, and must start even where none can be made.
    scratch = Path(os.devnull) if order["attached"] else _make_scratch()
    family: set[psutil.Process] = set()
    status, kill = None, True
    try:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.PASSED_ON)
        task = fork(lambda: _run_task(order, owner, scratch, mask))
        relay = signals.Relay(task, scratch)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _tell(owner, task=task, keeper=os.getpid())
        status, asked = _wait(task, owner, order["owner"], family, relay)
        # A signal that killed the owner and reached the job as well leaves the job its time to save.
        abandoned = status is None and not (order["outlives_owner"] or relay.job_is_ending)
        kill = asked or abandoned or order["leaves_nothing"]
    finally:
        if kill:
            _kill_all(family)
        if scratch.is_dir():
            shutil.rmtree(scratch, ignore_errors=True)
        _tell(owner, status=status)
    return 0


def _make_scratch() -> Path:
    short = len(tempfile.gettempdir()) <= LONGEST_TEMP_FOLDER
    return Path(tempfile.mkdtemp(prefix="hanglab-", dir=None if short else "/tmp"))


def _tell(owner: socket.socket, **message: Any) -> None:
    with suppress(OSError):
        owner.sendall(json.dumps(message).encode() + b"\n")


def _run_task(order: dict[str, Any], owner: socket.socket, scratch: Path, mask: Iterable[int]) -> int:
    owner.close()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    module, function = order["task"].split(":")
    task: Callable[[dict[str, Any], Path], int] = getattr(importlib.import_module(module), function)
    os.environ.clear()
    os.environ.update(order["env"])
    os.chdir(order["cwd"])
    return task(order["parameters"], scratch)


def _wait(
    task: int, owner: socket.socket, pid: int, family: set[psutil.Process], relay: signals.Relay
) -> tuple[int | None, bool]:
    """Returns the task's status if it ended, and whether the owner asked for a stop."""
    wake, waker = socket.socketpair()
    waker.setblocking(False)
    signal.set_wakeup_fd(waker.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        # The socket alone is not enough: a process that the owner forked may hold it open.
        while _is_alive(pid):
            if task in (ended := _reap()):
                return ended[task], False
            if sys.platform != "linux":  # orphans can't be adopted there, so remember them in time
                family.update(psutil.Process().children(recursive=True))
            relay.deliver()
            ready, _, _ = select.select([owner, wake], [], [], RELAY_POLL if relay.is_busy else POLL)
            if wake in ready:
                wake.recv(4096)
            if owner in ready:
                requests = b""
                with suppress(ConnectionError):
                    requests = owner.recv(64)
                if not requests or STOP in requests:
                    return None, bool(requests)
                for number in requests:
                    relay.request(number)
        return None, False
    finally:
        signal.set_wakeup_fd(-1)


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _reap() -> dict[int, int]:
    ended = {}
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = os.waitstatus_to_exitcode(child[1])
    return ended


def _kill_all(remembered: set[psutil.Process]) -> None:
    deadline = time.monotonic() + KILL_LIMIT
    while time.monotonic() < deadline:
        _reap()
        family = {*psutil.Process().children(recursive=True), *filter(psutil.Process.is_running, remembered)}
        if not family:
            return
        # Stop all before killing any, so that no rank reports a peer's death as its own error.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                with suppress(psutil.Error):
                    process.send_signal(number)
        time.sleep(0.01)


def main() -> None:
    os._exit(keep(socket.socket(fileno=int(sys.argv[1]))))
