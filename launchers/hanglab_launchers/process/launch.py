"""The owner's side of a job: starts a keeper, cold or from the warm server, then polls and stops it."""

import json
import os
import select
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hanglab_launchers.probe import layout
from hanglab_launchers.process import keeper, warm_client
from hanglab_launchers.process.interpreter import call_main

PROBE_BOOT = Path(layout.__file__).resolve().parent / "boot"
START_LIMIT = 300.0  # thirty learners importing torch at once on two cores need minutes


class LaunchError(Exception):
    """A job could not be started. The message is for the user."""


@dataclass(frozen=True, kw_only=True)
class Order:
    """A task for a keeper. It travels over a socket, since the environment may hold secrets."""

    task: str  # "module:function"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str]
    cwd: Path
    warm: bool = False
    shares_stdio: bool = False
    attached: bool = False  # the task gets our process group, our terminal and the descriptors we inherited
    leaves_nothing: bool = True  # what is still running when the task ends is killed
    outlives_owner: bool = False  # the task goes on if we die


def probed(environment: Mapping[str, str], node_folder: Path) -> dict[str, str]:
    """`environment`, changed so that every Python process started with it loads the probe."""
    result = dict(environment)
    if worker := layout.torchrun_worker(environment):
        result[layout.CLAIMED_VARIABLE] = worker  # a job started inside a worker is not that worker
    result["PYTHONPATH"] = os.pathsep.join(filter(None, [str(PROBE_BOOT), environment.get("PYTHONPATH")]))
    result[layout.FOLDER_VARIABLE] = str(node_folder)
    return result


class Launch:
    def __init__(self, order: Order) -> None:
        self.keeper_pid: int | None = None
        self.task_pid: int | None = None  # None while the warm server is still importing torch
        self.status: int | None = None
        self.ended = False
        self._asked = time.monotonic()
        self._unread = b""
        self._process: subprocess.Popen[bytes] | None = None
        self._socket, theirs = socket.socketpair()
        with theirs:
            if order.warm:
                warm_client.start_keeper(theirs, shares_stdio=order.shares_stdio)
            else:
                stdio = None if order.shares_stdio else subprocess.DEVNULL
                theirs.set_inheritable(order.attached)
                self._process = subprocess.Popen(
                    [*call_main(keeper.__name__), str(theirs.fileno())],
                    close_fds=not order.attached,
                    pass_fds=[] if order.attached else [theirs.fileno()],
                    start_new_session=not order.attached,
                    stdin=stdio,
                    stdout=stdio,
                    stderr=stdio,
                )
        message = json.dumps({**vars(order), "cwd": str(order.cwd), "owner": os.getpid()}).encode()
        self._socket.settimeout(START_LIMIT)
        with suppress(OSError):  # wait() reports a keeper that did not start
            self._socket.sendall(len(message).to_bytes(4) + message)

    def wait(self, seconds: float) -> bool:
        """Wait up to `seconds` for news. True once the job has ended."""
        if not self.ended and select.select([self._socket], [], [], seconds)[0]:
            self._receive()
        if self.task_pid is None and (self.ended or time.monotonic() - self._asked > START_LIMIT):
            self.close()
            raise LaunchError(
                "The process that launches jobs did not start. Run `hanglab doctor` to check that torch "
                "imports, and check that the machine has free memory."
            )
        return self.ended

    def pass_on(self, number: int) -> None:
        """Give the job a signal that we got, unless it got that too. Safe in a signal handler."""
        with suppress(OSError):
            self._socket.sendall(bytes([number]))

    def stop(self) -> None:
        """Kill the whole job, and wait until it is gone."""
        self.pass_on(keeper.STOP)
        deadline = time.monotonic() + keeper.KILL_LIMIT + 2
        while self.task_pid is not None and not self.ended and time.monotonic() < deadline:
            self.wait(0.1)
        self.close()

    def close(self) -> None:
        self.ended = True
        self._socket.close()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)

    def _receive(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = self._socket.recv(4096)
        self.ended = not data
        *lines, self._unread = (self._unread + data).split(b"\n")
        for message in map(json.loads, lines):
            if "status" in message:
                self.status, self.ended = message["status"], True
            else:
                self.keeper_pid, self.task_pid = message["keeper"], message["task"]
