"""The diagnosis, the full report, and the report as a file to attach to a ticket."""

import shlex
from pathlib import PurePath

from hanglab.model.evidence import Evidence
from hanglab.model.report import Verdict
from hanglab.views.finding_boxes import findings_html
from hanglab.views.markup import Html, aside, fold, join, tag
from hanglab.views.ranks import ranks_view
from hanglab.views.settings import settings_view
from hanglab.views.summary import notes_html, outcome_html
from hanglab.views.terminal import as_text, print_run
from hanglab.views.timeline import timeline_view
from hanglab.views.view import View, page
from hanglab.views.waits import waits_view


def diagnosis_view(evidence: Evidence, verdict: Verdict) -> View:
    findings = findings_html(verdict.findings, evidence.sources)
    html = join(outcome_html(evidence, verdict), findings, notes_html(evidence))
    return View(html, as_text(lambda console: print_run(console, evidence, verdict, None)))


def report_view(evidence: Evidence, verdict: Verdict) -> View:
    """What matters for this outcome is open, and the rest is a click away."""
    diagnosis = diagnosis_view(evidence, verdict)
    healthy = verdict.outcome == "ok"
    explained = bool(verdict.divergence or verdict.waits)
    html = join(
        diagnosis.html,
        _section("Timeline", timeline_view(evidence, verdict), not healthy),
        _section("Who waits for whom", waits_view(evidence, verdict), True) if verdict.waits else None,
        _section("Each rank's line and output", ranks_view(evidence, verdict), healthy or not explained),
        _section("Hosts and settings", settings_view(evidence), False),
    )
    return View(html, diagnosis.text)


def report_page(evidence: Evidence, verdict: Verdict) -> str:
    """A self-contained HTML file."""
    command = evidence.command
    title = f"hanglab: {verdict.outcome}" + (f" in {PurePath(command[0]).name}" if command else "")
    html = join(
        tag("h1", title),
        aside(tag("code", shlex.join(command))) if command else None,
        report_view(evidence, verdict).html,
    )
    return page(title, html)


def _section(title: str, view: View, is_open: bool) -> Html:
    return fold(tag("b", title, cls="heading"), view.html, is_open=is_open)
