"""`hanglab class`: the instructor's overview."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hanglab.cli.common import Device, DeviceOption, JsonOption
from hanglab.cli.outputs import output_option, protect, write_json, write_output
from hanglab.model.errors import HanglabError
from hanglab.views.text import clean, one_line

if TYPE_CHECKING:
    from hanglab.teaching.overview import Overview


def classroom(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...",
            readable=False,  # a closed folder is reported beside the others, not in place of them
            help="Learners' folders, progress files, or folders that hold them.",
        ),
    ],
    regrade: Annotated[
        bool,
        typer.Option(
            "--regrade",
            help="Check their exercises again instead of trusting their progress. "
            "This runs their code, as you: use an account or container with nothing to lose.",
        ),
    ] = False,
    device: DeviceOption = Device.AUTO,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="With --regrade, the limit for each exercise.")
    ] = None,
    html: Annotated[Path | None, output_option("--html", "Also write a page that reads offline.")] = None,
    csv: Annotated[Path | None, output_option("--csv", "Also write a row for each learner and lab.")] = None,
    json: JsonOption = None,
) -> None:
    """Show who is stuck where, the hints used, and how the predictions split."""
    from rich.console import Console

    from hanglab.teaching.class_view import class_view, print_class
    from hanglab.teaching.export import overview_csv, overview_json
    from hanglab.teaching.overview import read_overview
    from hanglab.views.view import page

    protect([html, csv, json], paths)
    overview = read_overview(paths)
    if not overview.learners:
        raise HanglabError(clean("\n".join(overview.problems)))
    if regrade:
        overview = _regrade(overview, device, timeout)
    print_class(Console(), overview)
    if html:
        write_output(html, page("hanglab class", class_view(overview).html))
    if csv:
        write_output(csv, overview_csv(overview))
    write_json(json, overview_json(overview))


def _regrade(overview: "Overview", device: Device, timeout: float | None) -> "Overview":
    from hanglab.jobs import runner
    from hanglab.jobs.preflight import check_timeout
    from hanglab.teaching.regrade import regrade

    # Refused here once, or else every exercise would be marked unverified for the same reason.
    check_timeout(timeout)
    runner.choose_device(device.value, 1)
    return regrade(
        overview,
        device=device.value,
        timeout=timeout,
        on_learner=lambda learner: typer.echo(f"Regrading {one_line(learner.name)}", err=True),
    )
