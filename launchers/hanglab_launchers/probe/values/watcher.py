"""Takes each of the probe's events to the fingerprints that it calls for."""

from __future__ import annotations

import ast
import json
import math
import sys
import zlib
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from .. import frames, layout
from ..call_log import Call
from ..guard import Guard
from . import copies, fingerprints, parameters
from .keys import Keys
from .loaders import Passes
from .weights import Weights

if TYPE_CHECKING:
    from ..recorder import Recorder

MOST_OPTIMIZERS = 8
FIRST_REDUCTIONS = 256
FIRST_FORWARDS = 16
BATCH = 256  # reductions whose fingerprints are read together
MOST_OVERFLOWS = 200
MOST_SITES = 2000
_GRADIENT_CALLERS = ("DDP backward", "FSDP", "FSDP2")


class Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._log = fingerprints.ValueLog(recorder.folder)
        self.guarded = Guard(self._give_up)
        self.passes = Passes(self._log)
        self._keys = Keys(self._log)
        self._weights: WeakKeyDictionary[Any, Weights] = WeakKeyDictionary()
        self._every: list[Weights] = []
        self._sites: dict[str, tuple[str | None, ast.expr | None]] = {}
        self._reduced_on: WeakKeyDictionary[Any, tuple[int, ...]] = WeakKeyDictionary()  # by storage
        self._reductions: list[tuple[list[Any], Any]] = []
        self._reductions_written = self._overflows = self._steps = self._forwards = 0
        self._last_overflow = -2
        self._has_averaged = False

    def _give_up(self, reason: str) -> None:
        """The calls are still recorded in full."""
        self._recorder.values = None
        self._recorder.life("note", text=f"Values were compared only in part. {reason}")

    def before_step(self, optimizer: Any) -> None:
        self.passes.note_step()
        if optimizer not in self._weights:
            if len(self._every) >= MOST_OPTIMIZERS:
                return
            self._every.append(Weights(len(self._every), optimizer, self._log, self._reducers_of))
            self._weights[optimizer] = self._every[-1]
        weights = self._weights[optimizer]
        self._steps += weights is self._every[0]
        if weights.is_due(self._recorder.collectives_on(weights.group)) and fingerprints.may_read():
            self._write_reductions()
            weights.sample(optimizer, self._recorder.site_here(), self._forwards)

    def note_forward(self, frame: FrameType) -> None:
        """`frame` is that of DDP's own forward, which is about to return."""
        self._forwards += 1
        if (
            self._forwards > FIRST_FORWARDS
            or frame.f_code.co_name != "forward"
            or not fingerprints.may_read()
        ):
            return
        given, site = frame.f_locals, json.loads(self._recorder.site_here())
        facts = [given["self"].process_group.group_name, self._forwards, site]
        taken = [fingerprints.elements_of(one) for one in _tensors_in([given["inputs"], given["kwargs"]])]
        if taken:  # a checksum, because the sum of a tiny batch would give it away
            self._log.write_later(lambda sums: ["batch", *facts, zlib.crc32(repr(sums).encode())], taken)

    def note_call(self, call: Call, sent: Any) -> None:
        """Before the call is made."""
        op = call.op
        if op.shapes and op.kind not in ("send", "recv"):
            self._keys.note(call, _users_frames(), self._steps)
        if op.kind not in copies.IN_PLACE and op.kind != "reduce_scatter":
            return
        via, argument = self._sites.get(call.site) or self._read_site(call)
        if (sent := fingerprints.local_part(sent) if argument or parameters.modules else None) is None:
            return
        receives = op.root is None or (op.root == self._recorder.rank) == (op.kind == "reduce")
        if (
            argument
            and receives
            and len(op.group.members) > 1
            and copies.is_a_copy(argument, next(_users_frames()), sent)
        ):
            self._sites[call.site] = via, None
            self._log.write(["copy", op.kind, json.loads(call.site), self._steps, ast.unparse(argument)])
        is_reduction = op.kind in ("all_reduce", "reduce_scatter") and op.reduce_op in (
            "sum",
            "avg",
            "premul_sum",
        )
        if not (is_reduction and sent.is_floating_point() and fingerprints.may_read()):
            return
        if via is None and len(self._every) < MOST_OPTIMIZERS and self._steps < 2:
            self._reduced_on[sent.untyped_storage()] = op.group.members
        is_averaging = via == frames.AVERAGER or any(sent.data_ptr() in one.addresses for one in self._every)
        if is_averaging and not self._has_averaged:
            self._has_averaged = True
            self._log.write(["averaged"])
        if via is None or via in _GRADIENT_CALLERS:
            facts = [op.group.name, call.seq, self._steps, via is not None, call.site]
            self._reductions.append((facts, fingerprints.elements_of(sent)))
            if len(self._reductions) >= BATCH:
                self._write_reductions()

    def finish(self) -> None:
        if fingerprints.may_read():
            self._write_reductions()
            for weights in self._every:
                weights.finish(self._forwards)
            self._log.flush(patience=fingerprints.LAST_WAIT)

    def _read_site(self, call: Call) -> tuple[str | None, ast.expr | None]:
        own, api, via, *_ = json.loads(call.site)
        argument = (
            copies.argument_of(own[-1][0], own[-1][1], api)
            if own and own[-1][3] and api and not via
            else None
        )
        if len(self._sites) >= MOST_SITES:
            self._sites.clear()
        self._sites[call.site] = via, argument
        return via, argument

    def _reducers_of(self, gradient: Any) -> tuple[int, ...] | None:
        part = fingerprints.local_part(gradient)
        return None if part is None else self._reduced_on.get(part.untyped_storage())

    def _write_reductions(self) -> None:
        reductions, self._reductions = self._reductions, []

        def row(sums: list[float | None]) -> list[Any]:
            pairs = [
                (facts, one) for (facts, _), one in zip(reductions, sums, strict=True) if one is not None
            ]
            return [
                "reductions",
                [[*facts[:4], json.loads(facts[4]), one] for facts, one in self._worth_keeping(pairs)],
            ]

        if reductions:
            self._log.write_later(row, [taken for _, taken in reductions])

    def _worth_keeping(self, pairs: list[tuple[list[Any], float]]) -> Iterator[tuple[list[Any], Any]]:
        """The first ones, and the first of each run of steps whose gradients are not finite."""
        for facts, number in pairs:
            self._reductions_written += 1
            if not math.isfinite(number):
                is_new, self._last_overflow = facts[2] > self._last_overflow + 1, facts[2]
                if is_new and self._overflows < MOST_OVERFLOWS:
                    self._overflows += 1
                    yield facts, layout.number(number)
            elif self._reductions_written <= FIRST_REDUCTIONS:
                yield facts, number and zlib.crc32(repr(number).encode())


def _tensors_in(value: Any, depth: int = 0) -> Iterator[Any]:
    if (part := fingerprints.local_part(value)) is not None:
        yield part
    elif depth < 4 and isinstance(value, (dict, list, tuple)):
        for item in list(value.values() if isinstance(value, dict) else value)[:16]:
            yield from _tensors_in(item, depth + 1)


def _users_frames() -> Iterator[FrameType]:
    yield from (frame for frame in frames.walk(sys._getframe()) if frames.is_user(frame.f_code.co_filename))
