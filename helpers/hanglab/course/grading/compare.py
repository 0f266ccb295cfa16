"""Says how a function's return value differs from the reference. Runs in the workers, beside torch."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import torch

SHOWN_ELEMENTS = 6


def difference(got: Any, expected: Any, tolerance: float, where: str = "the result") -> str | None:
    """The first difference, in words; None if there is none. An expected `...` accepts anything."""
    if expected is ...:
        return None
    if isinstance(expected, torch.Tensor):
        return _tensor_difference(got, expected, tolerance, where)
    if isinstance(expected, Mapping) and isinstance(got, Mapping):
        if got.keys() != expected.keys():
            return f"{where} has the keys {_shown(list(got))}, but should have {_shown(list(expected))}"
        keys = list(expected)
    elif isinstance(expected, list | tuple) and isinstance(got, list | tuple):
        if len(got) != len(expected):
            return f"{where} has {len(got)} items, but should have {len(expected)}"
        keys = list(range(len(expected)))
    elif _same_value(got, expected, tolerance):
        return None
    elif isinstance(got, torch.Tensor) and isinstance(expected, list | tuple):
        # Both would be shown as lists, and might look the same.
        return f"{where} is a tensor, but should be a {type(expected).__name__}: {_shown(expected)}"
    else:
        return f"{where} is {_shown(got)}, but should be {_shown(expected)}"
    inner = (difference(got[key], expected[key], tolerance, f"{where}[{key!r}]") for key in keys)
    return next(filter(None, inner), None)


def _same_value(got: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, int | float) and hasattr(got, "item") and math.prod(got.shape) == 1:
        got = got.item()
    if isinstance(expected, float) and isinstance(got, int | float):
        both_nan = math.isnan(got) and math.isnan(expected)
        return both_nan or math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance)
    # An array would answer with an array, whose truth is no answer.
    return (got == expected) is True


def _tensor_difference(got: Any, expected: torch.Tensor, tolerance: float, where: str) -> str | None:
    if not isinstance(got, torch.Tensor):
        return f"{where} is {_shown(got)}, but should be a tensor: {_shown(expected)}"
    if hasattr(got, "device_mesh"):
        return f"{where} is a DTensor, but should be a plain tensor: use to_local() or full_tensor()"
    if got.shape != expected.shape:
        return f"{where} has shape {list(got.shape)}, but should have {list(expected.shape)}"
    if got.dtype != expected.dtype:
        return f"{where} has dtype {got.dtype}, but should have {expected.dtype}"
    got, expected = got.detach().cpu(), expected.detach().cpu()
    slack = tolerance if expected.is_floating_point() or expected.is_complex() else 0
    wrong = ~torch.isclose(got, expected, slack, slack, equal_nan=True) if slack else got != expected
    if not wrong.any():
        return None
    if expected.numel() <= SHOWN_ELEMENTS:
        return f"{where} is {_shown(got)}, but should be {_shown(expected)}"
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{where} differs in {int(wrong.sum())} of {wrong.numel()} elements: at {list(first)} it is "
        f"{_shown(got[first].item())}, but should be {_shown(expected[first].item())}"
    )


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, torch.Tensor):
        return reprlib.repr(value)
    if value.numel() > SHOWN_ELEMENTS or hasattr(value, "device_mesh"):
        return f"a tensor of shape {list(value.shape)}"
    return f"[{', '.join(map(_shown, value.flatten().tolist()))}]"
