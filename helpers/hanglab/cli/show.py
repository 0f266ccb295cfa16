"""`hanglab show`."""

from pathlib import Path
from typing import Annotated

import typer

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import protect
from hanglab.cli.reporting import HtmlOption, Reporter


def show(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN_FOLDER...", help="One job's, from any nodes.")
    ],
    json: JsonOption = None,
    html: HtmlOption = None,
) -> None:
    """Diagnose a saved job, or one that is still running."""
    from hanglab.jobs import saved

    protect([json, html], folders)
    Reporter(json, html).conclude(saved.show(folders))
