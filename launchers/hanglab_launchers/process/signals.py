"""Passes the signals that hanglab gets on to the job, once each.

A signal may be sent to hanglab alone, to its process group, or to every process of the job, as Slurm does.
The receiver can't tell which. The keeper can: it shares the job's process group, so a signal that reaches it
has reached the job too. It passes on only those that it did not get itself.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU)
# Deliveries this close together are one signal: `timeout` sends to its child, and then to the group.
SAME_SIGNAL = 0.25
SLOWEST_REQUEST = 5.0  # a busy supervisor runs its handler late
_TARGET = "signal-target"


def direct_to(pid: int, scratch: Path) -> None:
    """For a keeper's task whose child is the job's launcher."""
    with suppress(OSError):
        (scratch / _TARGET).symlink_to(str(pid))  # a link needs no room on the disk


class Relay:
    """The keeper's side."""

    def __init__(self, task: int, scratch: Path) -> None:
        self._task = task
        self._scratch = scratch
        self._received: dict[int, float] = {}  # when the keeper last got each signal
        self._unmatched: set[int] = set()  # of those, the ones that no request has matched yet
        self._requested: dict[int, float] = {}
        for number in PASSED_ON:
            signal.signal(number, self._receive)

    @property
    def job_is_ending(self) -> bool:
        return any(number in self._received for number in ENDING)

    @property
    def is_busy(self) -> bool:
        return bool(self._requested)

    def request(self, number: int) -> None:
        self._requested.setdefault(number, time.monotonic())

    def deliver(self) -> None:
        for number, asked in list(self._requested.items()):
            if time.monotonic() < asked + SAME_SIGNAL:
                continue
            del self._requested[number]
            window = SLOWEST_REQUEST if number in self._unmatched else SAME_SIGNAL
            self._unmatched.discard(number)
            if number not in self._received or self._received[number] < asked - window:
                with suppress(ProcessLookupError):
                    os.kill(self._target(), number)

    def _receive(self, number: int, frame: object) -> None:
        self._received[number] = time.monotonic()
        self._unmatched.add(number)

    def _target(self) -> int:
        link = self._scratch / _TARGET
        return int(os.readlink(link)) if link.is_symlink() else self._task
