"""`hanglab explain`: the cause of a failure, from its logs alone."""

import sys
from typing import Annotated

import typer

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import is_users_file, protect, write_json
from hanglab.model.findings import exit_status


def explain(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG...", help="The logs of one job: files, folders, .gz, or - for stdin."),
    ],
    json: JsonOption = None,
) -> None:
    """Diagnose a job from its logs, comparing hosts and ranks."""
    from rich.console import Console

    from hanglab.logs.explanation import Explanation
    from hanglab.sources import log_files
    from hanglab.views.host_table import print_explanation

    chosen = log_files.from_paths(log for log in logs if log != "-")
    if json and json.is_file() and not is_users_file(json):  # an earlier result, among the logs
        chosen = [source for source in chosen if not json.samefile(source.name)]
    protect([json], [*(source.name for source in chosen), "/dev/stdin" if "-" in logs else None])
    if "-" in logs:
        if sys.stdin.isatty():
            print("Paste the log, then press Ctrl-D.", file=sys.stderr)
        chosen.append(log_files.from_stdin())
    result = Explanation(chosen)
    write_json(json, result.to_json())
    print_explanation(Console(), result.outcome, result._hosts, result.findings, result._notes)
    raise typer.Exit(exit_status(result.outcome, result.findings))
