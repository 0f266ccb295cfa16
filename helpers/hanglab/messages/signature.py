"""A kind of log line that is worth keeping, and how to recognise it."""

import re
import string
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from hanglab.model.facts import Kind

RANK = r"\d{1,6}(?!\d)"  # bounded, because rules build sets as large as the world
Keep = Literal["distinct", "all", "first"]

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_DROPPED = bytes(set(range(1, 256)) - set(f"{string.ascii_letters}:".encode()))


def squeeze(text: bytes) -> bytes:
    """Only letters and colons, in lower case: what survives wrapping, retyping and a change of numbers."""
    return text.translate(_LOWER, _DROPPED)


@dataclass(frozen=True, eq=False)
class Signature(Kind):
    cues: tuple[bytes, ...]
    expressions: tuple[str, ...]
    keep: Keep
    next_line: bool

    @cached_property
    def patterns(self) -> list[re.Pattern[str]]:
        """Compiled on first use, since most logs need only a few of the catalogue's."""
        return [re.compile(one.replace(" ", r"\s*"), re.IGNORECASE | re.DOTALL) for one in self.expressions]

    def search(self, text: str) -> re.Match[str] | None:
        return next(filter(None, (pattern.search(text) for pattern in self.patterns)), None)


SIGNATURES: list[Signature] = []


def signature(
    cues: str, *patterns: str, failure: bool = False, keep: Keep = "distinct", next_line: bool = False
) -> Signature:
    """Declare a kind of line, which the scanner then collects.

    cues: plain words, with "|" between alternatives, one of which is part of every match. Patterns run only
        near a cue, so a cue that is on every line of a training log makes reading slow.
    patterns: regular expressions, best first; named groups become the fact's fields. Case is ignored, and a
        space stands for any white space or none.
    failure: the line shows that the job failed, whatever the cause.
    keep: of one process's lines, those whose fields are "distinct", "all" of them, or the "first" of each
        wording, whatever its numbers.
    next_line: the line only announces the one below it, which becomes the field "next".
    """
    made = Signature(
        failure, tuple(squeeze(cue.encode()) for cue in cues.split("|")), patterns, keep, next_line
    )
    SIGNATURES.append(made)
    return made
