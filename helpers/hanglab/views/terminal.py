"""The report for a terminal, on one screen. It is also the text fallback of the notebook's report.

Everything reaches rich as `Text`, never as a string, which rich would read as markup.
"""

import io
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hanglab.model import phrases
from hanglab.model.evidence import Evidence
from hanglab.model.findings import Finding
from hanglab.model.report import Verdict
from hanglab.views.finding_boxes import MOST_PLACES, NO_SOURCES, lab_folder, places, role, suspects
from hanglab.views.rank_states import Tone, folds, most_telling, standings
from hanglab.views.summary import conditions, meaning, outcome_tone
from hanglab.views.text import clean, clip, count, one_line

_COLOURS: dict[Tone, str] = {"good": "green", "busy": "blue", "held": "yellow", "bad": "red", "plain": "none"}
_LABEL_WIDTH = len("Likely cause")
_MOST_EVIDENCE = 6
_MOST_FOLDS = 6
_MOST_LATER_FINDINGS = 3


def as_text(draw: Callable[[Console], None]) -> str:
    """What `draw` prints, without colour."""
    written = io.StringIO()
    draw(Console(file=written, width=100, color_system=None, force_jupyter=False, force_terminal=False))
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    """Every finding in full, root cause first."""
    for position, finding in enumerate(findings):
        sheet = _Sheet(console, gap=position > 0)
        _add_finding(sheet, finding, position, NO_SOURCES, most_evidence=len(finding.evidence))
        sheet.print()


def print_run(console: Console, evidence: Evidence, verdict: Verdict, folder: Path | None) -> None:
    sheet = _Sheet(console)
    style = f"bold {_COLOURS[outcome_tone(verdict.outcome)]}".removesuffix(" none")
    sheet.add(verdict.outcome.upper(), Text(meaning(evidence, verdict), "bold"), style=style)
    sheet.add("", conditions(evidence))
    if verdict.findings:
        sheet.add("", "")
        _add_finding(sheet, verdict.findings[0], 0, evidence.sources, _MOST_EVIDENCE)
    later = verdict.findings[1:]
    for finding in later[:_MOST_LATER_FINDINGS]:
        sheet.add(
            role(finding, 1), f"{_cause(finding)}: {one_line(finding.message, 240)}", style="bold yellow"
        )
    if len(later) > _MOST_LATER_FINDINGS:
        sheet.add("", f"{count(len(later) - _MOST_LATER_FINDINGS, 'more finding')}: see --json or --html.")
    sheet.add("", "")
    sheet.add("Ranks", *_rank_lines(evidence, verdict))
    for note in evidence.notes:
        sheet.add("Note", note)
    sheet.print()
    if folder:
        # Left for the terminal to wrap, so that it can be copied whole.
        line = Text.assemble((f"{'Run folder':<{_LABEL_WIDTH}}", "bold"), " ", sheet.text(str(folder)))
        console.print(line, soft_wrap=True)


class _Sheet:
    """Labels on the left, wrapped text on the right."""

    def __init__(self, console: Console, gap: bool = False) -> None:
        self._console = console
        self._grid = Table.grid(padding=(0, 1))
        self._grid.add_column(width=_LABEL_WIDTH, no_wrap=True, overflow="crop")
        self._grid.add_column(overflow="fold")
        if gap:
            self.add("", "")

    def text(self, content: str | Text) -> Text:
        plain, style = (content.plain, content.style) if isinstance(content, Text) else (content, "")
        encoding = self._console.encoding
        return Text(clean(plain).encode(encoding, "backslashreplace").decode(encoding), style)

    def add(self, label: str, *lines: str | Text, style: str = "bold") -> None:
        for position, line in enumerate(lines):
            self._grid.add_row(Text("" if position else label, style), self.text(line))

    def print(self) -> None:
        self._console.print(self._grid)


def _cause(finding: Finding) -> str:
    return finding.cause + (" (likely)" if finding.confidence == "likely" else "")


def _add_finding(
    sheet: _Sheet, finding: Finding, position: int, sources: Mapping[str, str], most_evidence: int
) -> None:
    name = role(finding, position)
    cause = Text(finding.cause if name == "Likely cause" else _cause(finding), "bold")
    style = "bold red" if finding.severity == "error" else "bold yellow"
    sheet.add(name, cause, clip(finding.message, 8), style=style)
    if who := suspects(finding):
        sheet.add("Suspect" if finding.severity == "error" else "Concerns", who)
    sheet.add("Source", *_source_lines(finding, sources))
    sheet.add("Evidence", *(f"- {clip(line, 6)}" for line in finding.evidence[:most_evidence]))
    if len(finding.evidence) > most_evidence:
        sheet.add("", f"  {len(finding.evidence) - most_evidence:,} more: see --json or --html.")
    if finding.fix:
        sheet.add("Fix", finding.fix, style="bold green")
    if finding.lab:
        sheet.add("Lab", f"{lab_folder(finding.lab)} (`hanglab start` opens the labs)")


def _source_lines(finding: Finding, sources: Mapping[str, str]) -> list[str]:
    every = list(places(finding).items())
    quoted = Evidence(workers=(), sources=sources)
    lines = []
    for (file, line), ranks in every[:MOST_PLACES]:
        who = f" ({phrases.ranks(ranks)})" if ranks else ""
        code = one_line(quoted.source_line(file, line) or "", 120)
        lines.append(f"{one_line(PurePath(file).name)}:{line}{who}  {code}")
    if len(every) > MOST_PLACES:
        lines.append(f"and {count(len(every) - MOST_PLACES, 'more line')}")
    return lines


def _rank_lines(evidence: Evidence, verdict: Verdict) -> list[str]:
    shown, left_out = most_telling(folds(standings(evidence, verdict), lambda one: one.likeness), _MOST_FOLDS)
    lines = []
    for fold in shown:
        state = " at ".join(filter(None, [fold.first.state, fold.first.place]))
        lines.append(one_line(f"{fold.name}: {', '.join(filter(None, [state, fold.waiting_for]))}"))
    if left_out:
        lines.append(f"{phrases.ranks(left_out)}: see --html")
    return lines or ["none observed"]
