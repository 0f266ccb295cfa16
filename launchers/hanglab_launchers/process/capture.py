"""Saves output from pipes, keeping its beginning and its end and dropping the middle of a flood."""

import os
import time
from contextlib import suppress
from pathlib import Path

KEPT_AT_EACH_END = 128 * 1024
REWRITE_EVERY = 0.1


class Capture:
    """One stream. `pipe` is the end to read; the caller calls `pump` when it is readable."""

    def __init__(self, pipe: int, path: Path, echo_to: int | None = None) -> None:
        self.pipe = pipe
        os.set_blocking(pipe, False)
        try:
            self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        except OSError:  # the job runs on without its run folder
            self._file = os.open(os.devnull, os.O_WRONLY)
        self.echo_to = echo_to
        self._total = 0
        self._tail = b""
        self._tail_due: float | None = None

    def pump(self) -> bool:
        """Move what has arrived. False at the end of the stream."""
        try:
            data = os.read(self.pipe, 1 << 16)
        except BlockingIOError:
            return True
        room = max(0, KEPT_AT_EACH_END - self._total)
        self._store(data[:room], self._total)
        self._total += len(data)
        if len(data) > room:
            self._tail = (self._tail + data[room:])[-KEPT_AT_EACH_END:]
            self._tail_due = self._tail_due or time.monotonic() + REWRITE_EVERY
        self._echo(data)
        return bool(data)

    def flush(self, *, now: bool = False) -> None:
        if self._tail_due and (now or time.monotonic() >= self._tail_due):
            self._tail_due = None
            dropped = self._total - KEPT_AT_EACH_END - len(self._tail)
            note = f"\n[hanglab: output truncated, {dropped:,} bytes left out here]\n" if dropped else ""
            self._store(note.encode() + self._tail, KEPT_AT_EACH_END)

    def drain(self) -> bool:
        """Take what is already in the pipe. True if some process may still write to it."""
        for _ in range(32):
            before = self._total
            if not (is_open := self.pump()) or self._total == before:
                break
        self.flush(now=True)
        return is_open

    def close(self) -> None:
        self.drain()
        os.close(self.pipe)
        os.close(self._file)

    def _store(self, data: bytes, offset: int) -> None:
        with suppress(OSError):  # a full disk must not stop the job
            os.pwrite(self._file, data, offset)

    def _echo(self, data: bytes) -> None:
        try:
            while data and self.echo_to is not None:
                data = data[os.write(self.echo_to, data) :]
        except OSError:
            self.echo_to = None
