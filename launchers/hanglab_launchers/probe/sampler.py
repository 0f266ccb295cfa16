"""A side thread that publishes each thread's state, and how long nothing has moved."""

from __future__ import annotations

import _thread
import json
import os
import signal
import threading
import time
import zlib
from typing import Any

from . import layout
from .call_log import Call
from .guard import guarded
from .recorder import Recorder
from .threads import Sample, ThreadSorter

QUICK_TICK = 0.05
SLOW_TICK = 0.1
MOVING_TICK = 0.25  # while calls keep coming, so that sampling takes little from the job
UNDER_WAY = 100  # calls
LONG_STILL = 3.0


def start(recorder: Recorder) -> None:
    status = os.open(os.path.join(recorder.folder, layout.STATUS), os.O_WRONLY | os.O_CREAT, 0o666)
    # A bare thread, so that the script finds no stranger in threading.enumerate().
    _thread.start_new_thread(_Sampler(recorder, status).run, ())


def _unregister_this_thread() -> None:
    """The collector may run the script's finalizers here, and one that logs makes `threading` list us."""
    threading._active.pop(_thread.get_ident(), None)  # type: ignore[attr-defined]


class _Sampler:
    def __init__(self, recorder: Recorder, status: int) -> None:
        self._recorder = recorder
        self._status = status
        self._sorter = ThreadSorter(recorder)
        self._fingerprint: Any = None
        self._still_for = 0.0
        self._waited = 0.0  # in one call, whatever other threads did meanwhile
        self._newest_wait: int | None = None
        self._network_noted = False

    def run(self) -> None:
        # A signal taken by this thread would not interrupt the script's blocking calls.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        tick = QUICK_TICK
        with guarded:
            while True:
                time.sleep(tick)
                with self._recorder.sampling:
                    tick = self._publish(tick)
                _unregister_this_thread()

    def _publish(self, slept: float) -> float:
        recorder = self._recorder
        calls = recorder.log.count
        threads, waits, positions = self._sample()
        has_called = self._fingerprint is not None and self._fingerprint[0] != calls
        fingerprint = (calls, recorder.waits_ended, positions)
        # Counted in ticks, not by the clock: time in which this process was starved proves nothing.
        self._still_for = self._still_for + slept if fingerprint == self._fingerprint else 0.0
        self._fingerprint = fingerprint

        newest = max((call.index for call in waits), default=None)
        self._waited = self._waited + slept if newest is not None and newest == self._newest_wait else 0.0
        self._newest_wait = newest

        for call in waits:
            recorder.log.keep(call)
        joining = any(call.op.kind == "init_process_group" for call in waits)
        if joining and self._still_for >= 4 * QUICK_TICK and not self._network_noted:
            self._network_noted = True
            recorder.note_network()

        times = {
            "time": time.time(),
            "still_for": round(self._still_for, 3),
            "waited": round(self._waited, 3),
        }
        status = json.dumps({**times, "calls": calls, "threads": threads})
        # Overwritten in place, since a rename makes some file systems flush. The checksum shows torn reads.
        os.pwrite(self._status, f"[{zlib.crc32(status.encode())},{status}]\n".encode(), 0)
        if calls > UNDER_WAY and has_called:
            return MOVING_TICK
        return QUICK_TICK if waits and self._still_for < LONG_STILL else SLOW_TICK

    def _sample(self) -> tuple[list[Any], list[Call], list[Any]]:
        """Plain data only. A frame that we hold keeps its locals alive, a process group among them."""
        samples = self._sorter.sample()
        return (
            [self._describe(one) for one in samples],
            [call for one in samples for call in one.waits],
            [(one.ident, one.state, one.position) for one in samples if one.state != "bystander"],
        )

    def _describe(self, sample: Sample) -> dict[str, Any]:
        return {
            "name": sample.thread.name if sample.thread else "native",
            "state": sample.state,
            "stack": self._recorder.describer.stack(sample.stack),
            "waits": [call.index for call in sample.waits],
            "fences": [[call.index, call.fence] for call in sample.waits if call.fence],
            "timeout": sample.timeout,
            "connecting": sample.is_connecting,
            "lock": sample.lock,
        }
