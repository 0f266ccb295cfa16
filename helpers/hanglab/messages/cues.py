"""Which of a couple of hundred cues occur in a text, in about one pass over it."""

import sys
from collections import defaultdict
from collections.abc import Iterable

WIDTH, STRIDE = 8, 4


class CueIndex:
    """Sampled every STRIDE bytes, a text that holds a cue yields one of the cue's first STRIDE slices."""

    def __init__(self, cues: Iterable[bytes]) -> None:
        self._short: list[bytes] = []
        self._by_slice: dict[int, list[bytes]] = defaultdict(list)
        for cue in cues:
            if len(cue) < WIDTH + STRIDE - 1:
                self._short.append(cue)
                continue
            for offset in range(STRIDE):
                self._by_slice[int.from_bytes(cue[offset : offset + WIDTH], sys.byteorder)].append(cue)
        self._slices = frozenset(self._by_slice)

    def present(self, text: bytes) -> list[bytes]:
        candidates = set(self._short)
        for offset in range(0, WIDTH, STRIDE):
            rest = memoryview(text)[offset:]
            for found in self._slices.intersection(rest[: len(rest) - len(rest) % WIDTH].cast("Q")):
                candidates.update(self._by_slice[found])
        return [cue for cue in candidates if cue in text]
