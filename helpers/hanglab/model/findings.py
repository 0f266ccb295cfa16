"""What diagnosis concludes."""

from dataclasses import dataclass
from typing import Literal

from hanglab.model.causes import Cause

Outcome = Literal["ok", "hang", "crash", "wrong", "timeout", "stopped", "unknown"]
Severity = Literal["error", "warning"]
Confidence = Literal["certain", "likely"]


@dataclass(frozen=True)
class Location:
    """A line of the user's code."""

    rank: int | None
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause. `ranks` are the suspects, as global ranks; `lab` is the slug of the lab that teaches it."""

    cause: Cause
    severity: Severity = "error"
    confidence: Confidence = "certain"
    ranks: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()
    locations: tuple[Location, ...] = ()
    message: str
    evidence: tuple[str, ...] = ()
    fix: str | None = None
    lab: str | None = None
