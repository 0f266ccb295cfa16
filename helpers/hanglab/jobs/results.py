"""A finished, or frozen, job with its diagnosis."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hanglab.model.evidence import Evidence, Worker
from hanglab.model.findings import Finding, Outcome, result_json
from hanglab.model.report import Verdict

if TYPE_CHECKING:
    from hanglab.views.view import View


class Run:
    """What a job did and why. Made by `hanglab.run` and by a lab's `run`.

    In a notebook it displays as the full report, and each view method returns one part of that.
    """

    # The views are imported where they are used, to keep `import hanglab` quick.

    def __init__(self, evidence: Evidence, verdict: Verdict, folder: Path, status: int | None = None) -> None:
        self._evidence = evidence
        self._verdict = verdict
        self.outcome: Outcome = verdict.outcome
        self.findings: list[Finding] = list(verdict.findings)
        self.workers: list[Worker] = list(evidence.workers)
        self.folder = folder
        self.command_status = status  # None if hanglab stopped the command, or did not start it

    def to_json(self) -> dict[str, Any]:
        """The result as `--json` writes it."""
        evidence = self._evidence
        return result_json(
            self.outcome,
            self.findings,
            device=evidence.device,
            backend=evidence.backend,
            torch=evidence.torch,
            world_size=evidence.world_size,
            observed_ranks={worker.rank for worker in evidence.workers},
            notes=evidence.notes,
            jobs=self._verdict.jobs,
        )

    def symptom(self) -> "View":
        """What you would see with no tool: each rank's output and how it ended."""
        from hanglab.views.ranks import symptom_view

        return symptom_view(self._evidence)

    def timeline(self) -> "View":
        """Each rank's calls, lined up with their partners, and the first divergence."""
        from hanglab.views.timeline import timeline_view

        return timeline_view(self._evidence, self._clues())

    def waits(self) -> "View":
        """Who waits for whom."""
        from hanglab.views.waits import waits_view

        return waits_view(self._evidence, self._clues())

    def ranks(self) -> "View":
        """Each rank's source line, stack and output."""
        from hanglab.views.ranks import ranks_view

        return ranks_view(self._evidence, self._clues())

    def diagnosis(self) -> "View":
        """The outcome and the findings, root cause first."""
        from hanglab.views.full_report import diagnosis_view

        return diagnosis_view(self._evidence, self._verdict)

    def settings(self) -> "View":
        """Hosts, interfaces, and NCCL_* and GLOO_* variables by rank, beside the driver's."""
        from hanglab.views.settings import settings_view

        return settings_view(self._evidence)

    def tensors(self, *labels: str) -> "View":
        """A plot of what the ranks printed as `label: [1.0, 2.0]`; with no labels, of those it finds."""
        from hanglab.views.tensors import tensors_view

        return tensors_view(self._evidence, labels)

    def _clues(self) -> Verdict:
        """A lesson shows the evidence before the diagnosis, so the suspect is not marked in it.

        A larger job keeps the mark, which decides who is drawn when not every rank can be.
        """
        from hanglab.views.rank_states import FEW_RANKS

        return replace(self._verdict, findings=()) if len(self.workers) <= FEW_RANKS else self._verdict

    def _repr_html_(self) -> str:
        from hanglab.views.full_report import report_view

        return report_view(self._evidence, self._verdict)._repr_html_()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        from hanglab.views.terminal import as_text, print_run

        return as_text(lambda console: print_run(console, self._evidence, self._verdict, self.folder))

    def __repr__(self) -> str:
        causes = [finding.cause for finding in self.findings]
        return f"<Run outcome={self.outcome!r} causes={causes!r} folder={str(self.folder)!r}>"
