"""A grade, and the feedback that the grading job's reports and diagnosis add up to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal

from hanglab.model import phrases
from hanglab.model.evidence import Call

if TYPE_CHECKING:
    from hanglab.jobs.results import Run

Status = Literal["unattempted", "failed", "passed", "skipped"]
DRIVER_NAME = "grade_driver.py"
ENDINGS = {
    "hang": "The job hung.",
    "crash": "The job crashed.",
    "wrong": "The ranks' calls disagreed.",
    "timeout": "The job ran out of time.",
    "stopped": "The job was ended from outside.",
}


@dataclass(frozen=True)
class Grade:
    """How an exercise fared. `run` is the grading job, if one was started."""

    status: Status
    feedback: str
    run: "Run | None" = field(default=None, compare=False)

    def __repr__(self) -> str:
        return f"{self.status}: {self.feedback}"

    def _repr_html_(self) -> str:
        from hanglab.course.widgets.grade_banner import grade_view

        return grade_view(self.status, self.feedback)._repr_html_()


def complaints(run: "Run", reports: Mapping[int, Mapping[str, Any]], world_size: int) -> list[str]:
    """Everything that stands against an answer, one line each; nothing if it is right."""
    refusals = [report["refusal"] for report in reports.values() if "refusal" in report]
    if refusals:
        return list(dict.fromkeys(refusals))
    by_difference: dict[str, list[int]] = {}
    for rank, report in sorted(reports.items()):
        if "difference" in report:
            by_difference.setdefault(report["difference"], []).append(rank)
    lines = [f"On {phrases.ranks(ranks)}, {text}." for text, ranks in by_difference.items()]
    lines += _diagnosis(run)
    unfinished = [rank for rank in range(world_size) if not reports.get(rank, {}).get("finished")]
    if unfinished and not lines:
        lines.append(f"{phrases.sentence(phrases.ranks(unfinished))} ended without returning a result.")
    return lines


def _diagnosis(run: "Run") -> list[str]:
    errors = [finding for finding in run.findings if finding.severity == "error"]
    if run.outcome == "ok" and not errors:
        return []
    lines = [ENDINGS[run.outcome]] if run.outcome in ENDINGS else []
    # The finding's `fix` is left out: that is the exercise.
    for finding in (errors or run.findings)[:1]:
        lines.append(finding.message)
        if any(map(_is_drivers_barrier, run.report.divergence)):
            lines.append(
                f"The barrier in {DRIVER_NAME} is the grader's: it follows each call of your function."
            )
    return lines or ["The job did not finish cleanly."]


def _is_drivers_barrier(call: Call) -> bool:
    return call.op.kind == "barrier" and all(
        PurePath(one.file).name == DRIVER_NAME for one in call.site.frames
    )
