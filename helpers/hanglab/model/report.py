"""The result of diagnosing evidence."""

from dataclasses import dataclass

from hanglab.model.evidence import Call
from hanglab.model.findings import Finding, JobSummary, Outcome


@dataclass(frozen=True)
class Wait:
    """Ranks held up in the same call, and the ranks that have not made the matching one."""

    ranks: tuple[int, ...]
    call: Call  # as the first of `ranks` made it
    waits_for: tuple[int, ...]
    any_of: bool = False  # one of `waits_for` would be enough


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    findings: tuple[Finding, ...] = ()
    divergence: tuple[Call, ...] = ()  # where the ranks first parted: at most one call a rank
    waits: tuple[Wait, ...] = ()
    jobs: tuple[JobSummary, ...] = ()  # every job of the command, this one included
