"""A kind of log line that is worth keeping, and how to recognise it."""

import re
import string
from dataclasses import dataclass
from typing import Literal

RANK = r"\d{1,6}(?!\d)"  # bounded, because rules build sets as large as the world
Keep = Literal["distinct", "all", "first"]

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_DROPPED = bytes(set(range(1, 256)) - set(f"{string.ascii_letters}:".encode()))


def squeeze(text: bytes) -> bytes:
    """Only letters and colons, in lower case: what survives wrapping, retyping and a change of numbers."""
    return text.translate(_LOWER, _DROPPED)


@dataclass(frozen=True, eq=False)
class Signature:
    cues: tuple[bytes, ...]
    patterns: tuple[re.Pattern[str], ...]
    failure: bool
    keep: Keep
    next_line: bool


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
        tuple(squeeze(cue.encode()) for cue in cues.split("|")),
        tuple(re.compile(one.replace(" ", r"\s*"), re.IGNORECASE | re.DOTALL) for one in patterns),
        failure,
        keep,
        next_line,
    )
    SIGNATURES.append(made)
    return made
