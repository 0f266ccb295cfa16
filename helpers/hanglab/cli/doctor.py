"""`hanglab doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import write_json
from hanglab.model.report import RESULT_SCHEMA
from hanglab.views.text import clean


def doctor(
    python: Annotated[
        str | None,
        typer.Option(
            "--python", metavar="PYTHON", help="The Python of a job to watch; by default that on PATH."
        ),
    ] = None,
    json: JsonOption = None,
) -> None:
    """Say what this machine can run, and how to get the rest."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from hanglab.jobs.machine import check_machine

    with Console(stderr=True).status("Running a real two-rank job"):
        checks = check_machine(python)
    table = Table(box=None, show_header=False, pad_edge=False)
    for check in checks:
        word, colour = ("yes", "green") if check.ok else ("NO", "red") if check.required else ("no", "yellow")
        detail = check.detail if check.ok else f"{check.detail} {check.remedy}"
        table.add_row(Text(word, f"bold {colour}"), Text(check.name, "bold"), Text(clean(detail)))
    Console().print(table)
    write_json(json, {"schema": RESULT_SCHEMA, "checks": [asdict(check) for check in checks]})
    raise typer.Exit(int(any(check.required and not check.ok for check in checks)))
