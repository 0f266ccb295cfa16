"""`hanglab attach`."""

from typing import Annotated

import typer

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import protect
from hanglab.cli.reporting import HtmlOption, Reporter, RunFolderOption


def attach(
    pids: Annotated[
        list[int] | None,
        typer.Argument(
            metavar="[PID]...", help="The launcher's or any rank's. By default, all your jobs here."
        ),
    ] = None,
    json: JsonOption = None,
    html: HtmlOption = None,
    run_folder: RunFolderOption = None,
) -> None:
    """Diagnose a running job that was started without hanglab. The job is left as it is."""
    from hanglab.jobs import attaching

    protect([json, html], [])
    Reporter(json, html).conclude(attaching.attach(pids or (), run_folder))
