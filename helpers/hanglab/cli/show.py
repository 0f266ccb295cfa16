"""`hanglab show`."""

from pathlib import Path
from typing import Annotated

import typer

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import protect
from hanglab.cli.reporting import HtmlOption, Reporter
from hanglab.jobs.results import Run
from hanglab.model.findings import exit_status


def show(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN_FOLDER...", help="One job's, from any nodes.")
    ],
    json: JsonOption = None,
    html: HtmlOption = None,
) -> None:
    """Diagnose a saved job, or one that is still running."""
    from hanglab.diagnosis.commands import diagnose_command
    from hanglab.sources.run_folders import read_folders

    protect([json, html], folders)
    run = Run(*diagnose_command(read_folders(folders)), folders[0])
    Reporter(json, html).show(run)
    raise typer.Exit(exit_status(run.outcome, run.findings))
