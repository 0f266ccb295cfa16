"""Which calls the GPU may not have finished. NCCL calls return once queued, so only torch knows.

Only the Flight Recorder's `pg_status` is read: for each group, the numbers of the last call queued and the
last completed. Dumping its entries would query CUDA events, which breaks a graph capture on another thread,
and the entries of coalesced calls are never retired.
"""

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


def status_key(process_group: Any, device: Any) -> str | None:
    """What `pg_status` calls this group."""
    backend = process_group._get_backend(device)
    uid = getattr(getattr(backend, "wrapped_pg", backend), "uid", None)
    return None if uid is None else str(uid)


def unfinished(calls: Sequence[Call]) -> list[Call]:
    """Of each group that is busy, its latest run of collectives, or of messages.

    The two kinds are numbered apart and share one status, so the numbers don't tell how far back the
    unfinished calls reach. Diagnosis passes over those that have found their partners.
    """
    busy = _busy_groups()
    is_messages: dict[Any, bool | None] = {}
    found = []
    for call in reversed(calls if busy else ()):
        group, is_message = call.op.group, call.op.kind in ("send", "recv")
        if call.on_gpu and (group.status_key is None or group.status_key in busy):
            if is_messages.setdefault(group, is_message) == is_message:
                found.append(call)
            else:
                is_messages[group] = None
    return found[::-1]


def _busy_groups() -> set[str]:
    dump = getattr(sys.modules["torch"]._C._distributed_c10d, "_dump_nccl_trace_json", None)
    groups = json.loads(dump(includeCollectives=False, onlyActive=False)).get("pg_status", {}) if dump else {}
    return {
        key
        for key, status in groups.items()
        if status["last_enqueued_collective"] != status["last_completed_collective"]
    }
