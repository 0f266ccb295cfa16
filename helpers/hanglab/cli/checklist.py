"""Runs a list of checks, printing and saving each result as it comes, so that a run cut short can resume."""

import json
import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from hanglab.cli.outputs import is_stream, write_json
from hanglab.model.errors import HanglabError
from hanglab.views.text import clean

if TYPE_CHECKING:
    from hanglab.teaching.verification import Check, Planned

COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}
Row = dict[str, Any]


class Checklist:
    def __init__(self, file: Path | None, settings: dict[str, Any], *, resume: bool = False) -> None:
        """Only results that were got with the same `settings` can be resumed."""
        self._file, self._settings = file, settings
        self._rows = {(row["lab"], row["name"]): row for row in self._earlier()} if resume else {}

    def run(self, planned: Iterable["Planned"]) -> NoReturn:
        lab = None
        for one in planned:
            if self._rows.get((one.lab, one.name), {}).get("status") == "passed":
                continue
            if one.lab != lab:
                typer.secho(lab := one.lab, bold=True)
            check = one.run()
            print_row(check.status, f"{check.name:<22} {_summary(check)}", check.message)
            if check.folder:
                typer.echo(f"{'':11}See it with: hanglab show {shlex.quote(check.folder)}")
            self._rows[one.lab, one.name] = asdict(check)
            if self._file and not is_stream(self._file):
                self._write(list(self._rows.values()), is_complete=False)
        self.conclude(list(self._rows.values()))

    def conclude(self, rows: list[Row]) -> NoReturn:
        counts = Counter(row["status"] for row in rows)
        typer.echo("\n" + ", ".join(f"{counts[status]} {status}" for status in COLOURS))
        if is_cut_short := any(row.get("is_due") for row in rows):
            typer.echo("Time ran out. Run the same command again for the rest.")
        self._write(rows, is_complete=not is_cut_short)
        raise typer.Exit(int(bool(counts["failed"]) or is_cut_short))

    def _write(self, rows: list[Row], *, is_complete: bool) -> None:
        passed = is_complete and all(row["status"] != "failed" for row in rows)
        result = {"schema": 1, "passed": passed, "complete": is_complete, "settings": self._settings}
        write_json(self._file, result | {"checks": rows})

    def _earlier(self) -> list[Row]:
        if not self._file or is_stream(self._file):
            raise HanglabError("--resume goes on from a file of results. Name that file with --json.")
        if not self._file.exists():
            return []
        try:
            earlier = json.loads(self._file.read_bytes())
            rows = [row for row in earlier["checks"] if row["lab"] and row["name"] and row["status"]]
        except (OSError, ValueError, LookupError, TypeError):
            raise HanglabError(f"{self._file} holds no results to go on from. Name another file.") from None
        if earlier.get("settings") != self._settings:
            raise HanglabError(
                f"{self._file} was written with other options. Give the same ones, or start afresh."
            )
        return rows


def _summary(check: "Check") -> str:
    if not check.outcomes:
        return ""
    counts = Counter(check.outcomes)
    repeated = len(check.outcomes) > 1
    outcomes = ", ".join(f"{count} {outcome}" if repeated else outcome for outcome, count in counts.items())
    failures = f"  ({check.failures} not as expected)" if repeated and check.failures else ""
    return f"{outcomes:<9} {check.device} {check.seconds:6.1f} s{failures}"


def print_row(status: str, text: str, message: str) -> None:
    typer.echo(f"  {typer.style(f'{status:<8}', fg=COLOURS[status])} {text}".rstrip())
    for line in clean(message).splitlines():
        typer.echo(f"{'':11}{line}")
