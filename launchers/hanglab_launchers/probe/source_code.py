"""Reads the job's source, and the values of its simplest expressions, without running any of it."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import cache
from types import FrameType
from typing import Any

from . import frames


def value_in(frame: FrameType, node: ast.expr) -> Any:
    shared = {name: value for name, value in frame.f_globals.items() if name not in frame.f_code.co_varnames}
    return _value(node, {**shared, **frames.variables(frame)})


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    """Of a name, or an attribute or item of one. None where finding out would run the script's code."""
    if isinstance(node, (ast.Name, ast.Constant)):
        return names.get(node.id) if isinstance(node, ast.Name) else node.value
    owner = _value(node.value, names) if isinstance(node, (ast.Attribute, ast.Subscript)) else None
    if isinstance(node, ast.Subscript):
        key = _value(node.slice, names)
        if type(owner) is dict and type(key) in (int, str):
            return owner.get(key)
        if type(owner) is list or type(owner) is tuple:
            return owner[key] if type(key) is int and -len(owner) <= key < len(owner) else None
        return owner if isinstance(owner, sys.modules["torch"].Tensor) else None
    if not isinstance(node, ast.Attribute):
        return None
    if isinstance(owner, sys.modules["torch"].Tensor):
        return getattr(owner, node.attr) if node.attr in ("grad", "data", "T", "mT") else None
    held = getattr(owner, "__dict__", {})
    places = (held, *(held.get(kind, {}) for kind in ("_parameters", "_buffers", "_modules")))
    return next((place[node.attr] for place in places if node.attr in place), None)


@cache
def statements(file: str) -> list[ast.stmt]:
    """Outer ones come before those inside them."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
