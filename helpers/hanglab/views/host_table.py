"""The report on a set of logs: the outcome, the hosts side by side, and the findings."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hanglab.diagnosis.network.host_facts import HostRow
from hanglab.model import phrases
from hanglab.model.findings import Finding, Outcome
from hanglab.views.finding_boxes import findings_html
from hanglab.views.markup import Content, Html, aside, chip, join, table, tag
from hanglab.views.summary import banner, outcome_tone
from hanglab.views.terminal import as_text, print_findings
from hanglab.views.text import count, one_line
from hanglab.views.view import View

MOST_ROWS = 12
COLUMNS = {
    "name": "Host",
    "ranks": "Ranks",
    "interface": "Interface",
    "address": "Address",
    "transport": "Transport",
    "version": "NCCL",
    "stage": "Last stage",
}
MEANINGS: dict[Outcome, str] = {
    "ok": "The launcher reports that the job finished.",
    "hang": "The log shows a job that could not go on.",
    "crash": "The log shows a job that failed.",
    "timeout": "The log shows a wait that did not end.",
    "unknown": "The log doesn't show a cause.",
}


def _cell(row: HostRow, column: str) -> str:
    return phrases.numbers(row.ranks) if column == "ranks" else str(getattr(row, column))


def _layout(rows: Sequence[HostRow]) -> tuple[list[str], list[HostRow], str]:
    """The columns that say something, the rows that fit, and a word on the rest."""
    columns = [column for column in COLUMNS if any(_cell(row, column) for row in rows)]
    # A host that merely lags is less telling than one that chose differently.
    telling = sorted(rows, key=lambda row: (not row.odd - {"stage"}, not row.odd))
    rest = telling[MOST_ROWS:]
    odd = sum(bool(row.odd) for row in rest)
    note = f"{count(len(rest), 'more host')} not shown, {odd or 'none'} of them marked." if rest else ""
    return columns, sorted(telling[:MOST_ROWS], key=rows.index), note


def hosts_html(rows: Sequence[HostRow]) -> Html:
    if not rows:
        return Html()
    columns, shown, note = _layout(rows)

    def cell(row: HostRow, column: str) -> Content:
        text = _cell(row, column)
        if column not in row.odd:
            return text
        return tag("b", text), chip("behind" if column == "stage" else "odd", "bad")

    body = (
        tag("tr", (tag("td", cell(row, column)) for column in columns), cls="held" if row.odd else None)
        for row in shown
    )
    head = tag("tr", (tag("th", COLUMNS[column]) for column in columns))
    return join(table(head, body), aside(note) if note else None)


def _printable(console: Console, text: str, style: str = "") -> Text:
    return Text(one_line(text).encode(console.encoding, "backslashreplace").decode(console.encoding), style)


def print_hosts(console: Console, rows: Sequence[HostRow]) -> None:
    columns, shown, note = _layout(rows)
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        grid.add_column(COLUMNS[column], overflow="fold")
    for row in shown:
        grid.add_row(
            *(
                (
                    _printable(console, f"*{_cell(row, column)}", "bold red")
                    if column in row.odd
                    else _printable(console, _cell(row, column))
                )
                for column in columns
            )
        )
    console.print(grid)
    legend = "* stands out from the other hosts, or can't be reached by them" * any(row.odd for row in shown)
    for line in filter(None, [legend, note]):
        console.print(Text(line, "dim"))


def print_explanation(
    console: Console,
    outcome: Outcome,
    rows: Sequence[HostRow],
    findings: Sequence[Finding],
    notes: Sequence[str],
) -> None:
    console.print(Text(f"{outcome.upper():<13}{MEANINGS[outcome]}", "bold"))
    if rows:
        console.print()
        print_hosts(console, rows)
    if findings:
        console.print()
        print_findings(console, findings)
    for note in notes:
        console.print(_printable(console, f"Note: {note}"))


def explanation_view(
    outcome: Outcome, rows: Sequence[HostRow], findings: Sequence[Finding], notes: Sequence[str]
) -> View:
    html = join(
        banner(outcome_tone(outcome), outcome, MEANINGS[outcome]),
        hosts_html(rows),
        findings_html(findings),
        (aside(tag("b", "Note: "), note) for note in notes),
    )
    return View(html, as_text(lambda console: print_explanation(console, outcome, rows, findings, notes)))
