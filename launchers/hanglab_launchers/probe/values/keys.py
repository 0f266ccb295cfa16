"""Notes which key a loop over a dict had reached at each collective. The calls themselves all look alike."""

from __future__ import annotations

import ast
import json
import zlib
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .. import frames
from ..call_log import Call
from ..source_code import statements
from .fingerprints import ValueLog

FIRST_OF_A_SITE = 512
MOST_KEYS = 4096
MOST_SITES = 2000
NEAREST_FRAMES = 2  # the line of the call, and the line that called its helper


class Keys:
    def __init__(self, log: ValueLog) -> None:
        self._log = log
        self._loops: dict[str, list[Any]] = {}  # by site: calls left to note, the loop's frame, its variable
        self._left = MOST_KEYS

    def note(self, call: Call, own_frames: Iterator[FrameType], step: int) -> None:
        loop = self._loops.get(call.site) or self._find_loop(call.site)
        if not loop[0] or not self._left:
            return
        frame = next(frame for depth, frame in enumerate(own_frames) if depth == loop[1])
        if type(key := frames.variables(frame).get(loop[2])) is not str:
            loop[0] = 0
            return
        loop[0], self._left = loop[0] - 1, self._left - 1
        checksum = zlib.crc32(key.encode(errors="replace"))  # the key may be the user's data
        self._log.write(["key", call.op.group.name, call.seq, step, json.loads(call.site), loop[2], checksum])

    def _find_loop(self, site: str) -> list[Any]:
        stack, _, via, *rest = json.loads(site)
        # On another thread, the site's frames may be those of the line that started it.
        nearest = [] if via or rest[1:] else [row for row in stack if row[3]][::-1][:NEAREST_FRAMES]
        found = ((depth, _key_variable(row[0], row[1])) for depth, row in enumerate(nearest))
        if len(self._loops) >= MOST_SITES:
            self._loops.clear()
        self._loops[site] = next(([FIRST_OF_A_SITE, depth, name] for depth, name in found if name), [0])
        return self._loops[site]


def _key_variable(file: str, line: int) -> str | None:
    """Of the innermost loop around a line, if it goes through a dict's items or looks its variable up."""
    around = (one for one in statements(file)[::-1] if one.lineno <= line <= (one.end_lineno or 0))
    loop = next((one for one in around if isinstance(one, (ast.For, ast.While, ast.FunctionDef))), None)
    if not isinstance(loop, ast.For):
        return None
    if isinstance(loop.target, ast.Tuple):
        is_keyed = any(form in ast.unparse(loop.iter) for form in (".items()", ".named_"))
        return ast.unparse(loop.target.elts[0]) if is_keyed else None
    name = ast.unparse(loop.target)
    indexes = (ast.unparse(node.slice) for node in ast.walk(loop) if isinstance(node, ast.Subscript))
    return name if name in indexes else None
