"""Samples one optimizer's weights and gradients, just before its steps.

Those are the weights that the step's forward used. Just after a step, ZeRO's replicas rightly differ.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import ref

from .. import layout
from . import fingerprints, parameters

EVERY_STEP_UNTIL = 48
SPACING = 1.08  # later samples lie 8% apart, so that a million steps take some 200
MOST_PARAMETERS = 400


class Weights:
    def __init__(
        self, number: int, optimizer: Any, log: fingerprints.ValueLog, reduced_on: Callable[[Any], Any]
    ) -> None:
        every = [one for group in optimizer.param_groups for one in group["params"] if one.requires_grad]
        chosen = every[:: -(-len(every) // MOST_PARAMETERS) | 1]
        self._number, self._log = number, log
        self._parameters = list(map(ref, chosen))
        self._wrapper = next(map(ref, parameters.wrappers_of(chosen)), lambda: None)
        self.addresses = {
            part.data_ptr() for part in map(fingerprints.local_part, chosen) if part is not None
        }
        wrapper = self._wrapper()
        self.group = wrapper.process_group.group_name if wrapper is not None else "0"
        self._steps = self._idle_steps = self._since_a_call = 0
        self._calls = self._stretch = -1
        self._has_finished = False
        rows = parameters.describe(chosen, [reduced_on(one.grad) for one in chosen])
        rows = [[*row[:3], row[3] and layout.pack_members(tuple(row[3]))] for row in rows]
        log.write(["model", number, rows, sum(one.numel() for one in every)])

    def is_due(self, calls: int) -> bool:
        """Ranks may take different numbers of steps, as under Join, so the collectives are the clock."""
        self._steps += 1
        self._has_finished = False
        self._idle_steps += calls == self._calls
        self._since_a_call = self._since_a_call + 1 if calls == self._calls else 0
        self._calls = calls
        previous, self._stretch = self._stretch, int(math.log(1 + calls + self._idle_steps, SPACING))
        return self._steps <= EVERY_STEP_UNTIL or self._stretch != previous

    def sample(self, optimizer: Any, site: str, forwards: int) -> None:
        rate = optimizer.param_groups[0].get("lr")
        facts: dict[str, Any] = {
            "moment": [self._calls, self._since_a_call],
            "steps": self._steps - 1,
            "forwards": forwards,
        }
        facts |= {"site": json.loads(site), "rate": rate if isinstance(rate, float) else None}
        if (wrapper := self._wrapper()) is not None:
            facts |= {
                "is_syncing": wrapper.require_backward_grad_sync,
                "was_syncing": wrapper.require_forward_param_sync,
            }
        live = [one() for one in self._parameters]
        self._write(facts, [*live, *(getattr(one, "grad", None) for one in live)])

    def finish(self, forwards: int) -> None:
        live = [one() for one in self._parameters]
        if not self._has_finished and any(one is not None for one in live):
            self._has_finished = True
            self._write({"moment": None, "steps": self._steps, "forwards": forwards}, live)

    def _write(self, facts: dict[str, Any], tensors: Sequence[Any]) -> None:
        parts = map(fingerprints.local_part, tensors)
        taken = [None if part is None else fingerprints.elements_of(part) for part in parts]
        self._log.write_later(
            lambda sums: ["weights", self._number, facts, list(map(layout.number, sums))], taken
        )
