"""A rank's calls on disk: written through, so that they survive SIGKILL, and bounded.

The log is cut into segments, of which the first and the last two are kept. Each defines the groups,
operations and sites that it uses, and opens with a tally of all earlier calls.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections import Counter
from typing import Any, NamedTuple

from . import layout
from .guard import guarded, note_gap

SEGMENT_CALLS = 2000
MOST_TALLIES = 1000
LONGEST_ERROR = 2000
NO_SITE = "[[], null, null]"


class Group:
    def __init__(
        self,
        name: str,
        members: tuple[int, ...],
        backend: str,
        description: str | None,
        epoch: int,
        default: bool,
        timeout: float | None,
    ) -> None:
        self.members = members
        self.backend = backend
        self.name = name
        self.timeout = timeout
        self.row = json.dumps([name, layout.pack_members(members), backend, description, epoch, default])


class Operation(NamedTuple):
    kind: str
    group: Group
    shapes: tuple[tuple[int, ...], ...] = ()
    dtype: str | None = None
    root: int | None = None
    reduce_op: str | None = None
    peer: int | None = None
    tag: int = 0
    splits: Any = None
    timeout: float | None = None

    def channel(self) -> Any:
        """Calls on one channel pair up with other ranks' by their order."""
        if self.kind in ("send", "recv"):
            return self.group, self.kind, self.peer, self.tag % layout.TAG_SLOTS
        return self.kind if self.kind in ("init_process_group", "new_group", "destroy") else self.group


class Call:
    __slots__ = (
        "done", "fence", "handed_out", "index", "on_gpu", "op", "segment", "seq", "site", "started", "step",
    )  # fmt: skip

    def __init__(self, index: int, seq: int, op: Operation, site: str, step: int, segment: int) -> None:
        self.index, self.seq, self.op, self.site, self.step = index, seq, op, site, step
        self.segment = segment
        self.started = time.time()
        self.on_gpu = False
        self.fence: int | None = None  # on the GPU, calls from this index on can't start before it ends
        self.handed_out = False  # the script holds its Work, so it blocks only in an explicit wait
        self.done = False


class CallLog:
    def __init__(self, folder: str) -> None:
        self.count = 0
        self._folder = folder
        self._lock = threading.RLock()  # reentrant: a signal handler or __del__ may make a call
        self._counts: Counter[Any] = Counter()
        self._tallies: Counter[tuple[Operation, str]] = Counter()
        self._ids: dict[Any, int] = {}
        self._segment = 0
        self._file = self._open()

    def begin(self, op: Operation, site: str, step: int) -> Call:
        with self._lock:
            if self.count and self.count % SEGMENT_CALLS == 0:
                self._rotate()
            call = Call(self.count, self._next_seq(op, site), op, site, step, self._segment)
            self.count += 1
            self._write_call("call", call)
        return call

    def finish(self, call: Call, source: int | None = None) -> None:
        if call.done:
            return
        call.done = True
        with guarded, self._lock:
            if source is not None:
                resolved = call.op._replace(peer=source)
                seq = self._next_seq(resolved, call.site)
                op, site = self._op_id(resolved), self._id("site", call.site, call.site)
                self._write(f'["source",{call.index},{source},{seq},{op},{site}]\n')
            self._write(f'["done",{call.index},{time.time():.6f}]\n')

    def fail(self, call: Call, error: BaseException) -> None:
        call.done = True
        with guarded, self._lock:
            self.keep(call)
            self._write(json.dumps(["error", call.index, time.time(), str(error)[:LONGEST_ERROR]]) + "\n")

    def keep(self, call: Call) -> None:
        """Write an old call again, because it still matters and its segment may be gone."""
        with self._lock:
            if call.segment != self._segment:
                call.segment = self._segment
                self._write_call("again", call)

    def _next_seq(self, op: Operation, site: str) -> int:
        if len(self._tallies) >= MOST_TALLIES and (op, site) not in self._tallies:
            op, site = Operation(op.kind, op.group, peer=op.peer, tag=op.tag % layout.TAG_SLOTS), NO_SITE
        self._tallies[op, site] += 1
        channel = op.channel()
        self._counts[channel] += 1
        return self._counts[channel] - 1

    def _write_call(self, kind: str, call: Call) -> None:
        op, site = self._op_id(call.op), self._id("site", call.site, call.site)
        self._write(f'["{kind}",{call.index},{call.seq},{op},{site},{call.started:.6f},{call.step}]\n')

    def _op_id(self, op: Operation) -> int:
        if (known := self._ids.get(op)) is not None:
            return known
        return self._id("op", op, json.dumps([op.kind, self._id("group", op.group, op.group.row), *op[2:]]))

    def _id(self, kind: str, key: Any, row: str) -> int:
        if key not in self._ids:
            self._ids[key] = len(self._ids)
            self._write(f'["{kind}",{self._ids[key]},{row}]\n')
        return self._ids[key]

    def _path(self, segment: int) -> str:
        return os.path.join(self._folder, f"calls-{segment}.jsonl")

    def _open(self) -> int:
        return os.open(self._path(self._segment), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def _rotate(self) -> None:
        self._segment += 1
        self._ids.clear()
        with guarded:
            previous, self._file = self._file, self._open()
            os.close(previous)
            if self._segment > 2:
                os.unlink(self._path(self._segment - 2))
        rows = [[self._op_id(op), self._id("site", site, site), n] for (op, site), n in self._tallies.items()]
        self._write(json.dumps(["tallies", rows]) + "\n")

    def _write(self, line: str) -> None:
        if os.write(self._file, data := line.encode()) < len(data):
            note_gap(layout.NO_ROOM)
