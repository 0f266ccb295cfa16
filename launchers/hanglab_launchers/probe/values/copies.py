"""Notices a call whose result lands in a tensor that was made for the call, and that nothing else holds."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

from ..source_code import statements, value_in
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
    original = fingerprints.local_part(value_in(frame, argument))
    return (
        original is not None and original.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr()
    )
