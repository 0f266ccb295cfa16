"""Which calls the GPU has not finished. NCCL calls return once queued, so only torch's own record knows."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from .call_log import Call

_SIZE_VARIABLES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


def switch_on() -> None:
    """Before the first group is made. This is the default of recent versions; in torch 2.8 it is off."""
    if not any(name in os.environ for name in _SIZE_VARIABLES):
        os.putenv(_SIZE_VARIABLES[0], "2000")


def unretired_entries() -> list[dict[str, Any]]:
    native = sys.modules["torch"]._C._distributed_c10d
    entries = []
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        if dump := getattr(native, name, None):
            entries += json.loads(dump(includeCollectives=True, onlyActive=False)).get("entries", [])
    return [entry for entry in entries if not entry["retired"]]


def unfinished(calls: Sequence[Call], entries: list[dict[str, Any]]) -> list[Call]:
    """An entry belongs to the last call begun before it: sequence numbers vary between torch versions."""
    found = set()
    for entry in entries:
        created, group = entry["time_created_ns"] / 1e9, entry["process_group"][0]
        earlier = [call for call in calls if call.op.group.name == group and call.started <= created]
        if earlier:
            found.add(earlier[-1].index)
    return [call for call in calls if call.index in found]
