"""Notices a call whose result lands in a tensor that was made for the call, and that nothing else holds."""

from __future__ import annotations

import ast
import linecache
import sys
from functools import cache
from types import FrameType
from typing import Any

from .. import frames
from . import fingerprints

IN_PLACE = ("all_reduce", "broadcast", "reduce", "recv")
_MAKE = frozenset({
    "bfloat16", "clone", "contiguous", "cpu", "cuda", "detach", "div", "double", "flatten", "float", "half",
    "int", "long", "mean", "mul", "reshape", "sum", "t", "to", "transpose", "type", "view",
})  # fmt: skip


def argument_of(file: str, line: int, function: str) -> ast.expr | None:
    """The call's tensor, if it is worked out on the spot and the call's own value is dropped."""
    for statement in statements(file):
        if isinstance(statement, ast.Expr) and statement.lineno <= line <= (statement.end_lineno or 0):
            call = statement.value
            if (
                isinstance(call, ast.Call)
                and isinstance(call.func, ast.Attribute)
                and call.func.attr == "wait"
            ):
                call = call.func.value
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == function:
                given = [*call.args[:1], *(one.value for one in call.keywords if one.arg == "tensor")]
                return next((one for one in given if isinstance(one, (ast.Call, ast.BinOp))), None)
    return None


def is_a_copy(argument: ast.expr, frame: FrameType, tensor: Any) -> bool:
    """`x.contiguous()` and `x.float()` give x itself where they can, so only the storage tells."""
    while isinstance(argument, ast.BinOp) or (
        isinstance(argument, ast.Call)
        and isinstance(argument.func, ast.Attribute)
        and argument.func.attr in _MAKE
    ):
        argument = argument.left if isinstance(argument, ast.BinOp) else argument.func.value  # type: ignore[attr-defined]
    shared = {name: value for name, value in frame.f_globals.items() if name not in frame.f_code.co_varnames}
    original = fingerprints.local_part(_value(argument, {**shared, **frames.variables(frame)}))
    return (
        original is not None and original.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr()
    )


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
