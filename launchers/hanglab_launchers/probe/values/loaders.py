"""Follows the passes over DataLoaders: where each began, its sampler's epoch, and whether it fed training."""

from __future__ import annotations

import json
import sys
from collections import Counter
from typing import Any
from weakref import WeakKeyDictionary

from .fingerprints import ValueLog

MOST_PASSES = 4  # of one loop with one epoch
MOST_ROWS = 200


class Passes:
    def __init__(self, log: ValueLog) -> None:
        self._log = log
        self._numbers: WeakKeyDictionary[Any, int | None] = WeakKeyDictionary()  # by iterator
        self._alike: Counter[Any] = Counter()
        self._count = 0
        self._latest: int | None = None
        self._trained: set[int] = set()

    def begin(self, iterator: Any, site: str) -> None:
        sampler = getattr(iterator._index_sampler, "sampler", iterator._index_sampler)
        is_torchs = type(sampler).__iter__ is sys.modules["torch"].utils.data.DistributedSampler.__iter__
        shuffles = is_torchs and sampler.shuffle and type(sampler.epoch) is type(sampler.seed) is int
        order = [sampler.seed, sampler.epoch, sampler.num_replicas, id(sampler.dataset)] if shuffles else None
        self._numbers[iterator] = None
        if self._count < MOST_ROWS and self._alike[site, str(order)] < MOST_PASSES:
            self._alike[site, str(order)] += 1
            self._numbers[iterator] = self._count
            self._log.write(["pass", self._count, json.loads(site), order])
            self._count += 1

    def note_batch(self, iterator: Any) -> None:
        self._latest = self._numbers.get(iterator)

    def note_step(self) -> None:
        if self._latest is not None and self._latest not in self._trained:
            self._trained.add(self._latest)
            self._log.write(["trained", self._latest])
