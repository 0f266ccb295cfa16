"""What diagnosis concludes, from a run or from logs, and its JSON form."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

Outcome = Literal["ok", "hang", "crash", "wrong", "timeout", "stopped", "unknown"]
Severity = Literal["error", "warning"]
Confidence = Literal["certain", "likely"]

RESULT_SCHEMA = 1


@dataclass(frozen=True)
class Location:
    """A line of the user's code."""

    rank: int | None
    file: str
    line: int


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause. `ranks` are the suspects, as global ranks; `lab` is the slug of the lab that teaches it."""

    cause: str
    severity: Severity = "error"
    confidence: Confidence = "certain"
    ranks: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()
    locations: tuple[Location, ...] = ()
    message: str
    evidence: tuple[str, ...] = ()
    fix: str | None = None
    lab: str | None = None


@dataclass(frozen=True)
class JobSummary:
    """One of the jobs that a command held. They are numbered from 1, in the order in which they started."""

    number: int
    outcome: Outcome
    world_size: int | None
    is_child: bool


def result_json(
    outcome: Outcome,
    findings: Iterable[Finding],
    *,
    device: str | None = None,
    backend: str | None = None,
    torch: str | None = None,
    world_size: int | None = None,
    observed_ranks: Iterable[int] = (),
    notes: Iterable[str] = (),
    jobs: Iterable[JobSummary] = (),
) -> dict[str, Any]:
    return {
        "schema": RESULT_SCHEMA,
        "outcome": outcome,
        "device": device,
        "backend": backend,
        "torch": torch,
        "world_size": world_size,
        "observed_ranks": sorted(observed_ranks),
        "notes": list(notes),
        "jobs": [asdict(job) for job in jobs],
        "findings": [
            {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(one).items()}
            for one in findings
        ],
    }


def exit_status(outcome: Outcome, findings: Iterable[Finding]) -> int:
    failed = outcome not in ("ok", "unknown") or any(finding.severity == "error" for finding in findings)
    return int(failed)
