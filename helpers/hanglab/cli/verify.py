"""`hanglab verify`: do the labs fail, and do their fixes work, as lab.toml says?"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hanglab.cli.checklist import Checklist, print_row
from hanglab.cli.common import Device, DeviceOption, JsonOption
from hanglab.cli.outputs import protect
from hanglab.model.errors import HanglabError
from hanglab.views.text import clean

if TYPE_CHECKING:
    from hanglab.course.spec import LabSpec
    from hanglab.teaching.verification import Options


def verify(
    labs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[LAB]...", help="Labs, or folders of labs. All installed labs by default."),
    ] = None,
    device: DeviceOption = Device.AUTO,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The limit for each job, in place of the lab's own."),
    ] = None,
    no_skips: Annotated[bool, typer.Option("--no-skips", help="Count a skip as a failure.")] = False,
    repeat: Annotated[int, typer.Option(min=1, metavar="N", help="Run each check N times.")] = 1,
    cold: Annotated[bool, typer.Option("--cold", help="Start every worker as a fresh interpreter.")] = False,
    notebooks: Annotated[
        Path | None, typer.Option(metavar="OUT", help="Execute the notebooks instead, and write them to OUT.")
    ] = None,
    json: JsonOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Skip what has passed in the --json file.")
    ] = False,
) -> None:
    """Run every variant, exercise and solution, and compare each with lab.toml."""
    from hanglab.course import catalog
    from hanglab.jobs.preflight import check_timeout
    from hanglab.teaching.verification import Options, plan

    check_timeout(timeout)
    if notebooks and (cold or resume or repeat > 1):
        raise HanglabError(
            "--resume, --cold and --repeat apply to scripts, not to --notebooks. Run verify once for each."
        )
    found = [spec for name in labs for spec in catalog.find_labs(name)] if labs else catalog.installed_labs()
    specs = list({spec.folder: spec for spec in found}.values())
    if not specs:
        raise HanglabError(f"There are no labs in {catalog.INSTALLED}. Install hanglab again.")
    protect([json], [spec.folder for spec in specs])
    options = Options(device=device.value, timeout=timeout, no_skips=no_skips, repeat=repeat, cold=cold)
    settings = {"device": device.value, "repeat": repeat, "cold": cold}
    checklist = Checklist(json, settings, resume=resume)
    if notebooks:
        checklist.conclude(_notebooks(specs, notebooks, options))
    checklist.run(plan(specs, options))


def gpu_check(
    out: Annotated[Path, typer.Argument(metavar="[OUT]", help="The folder for the results.")] = Path(
        "gpu-check"
    ),
    device: Annotated[
        Device, typer.Option(help="gpu needs four GPUs. cpu only tries the command out.")
    ] = Device.SHARED_GPU,
    minutes: Annotated[
        float, typer.Option(min=2, help="End within this time. Run it again for the rest.")
    ] = 8,
) -> None:
    """Check hanglab on a GPU machine, and leave one folder to send back."""
    from hanglab.jobs import runner
    from hanglab.teaching.machine_check import plan_machine_check

    mode = runner.choose_device(device.value, 2).mode
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HanglabError(f"Can't make the folder {out}: {error.strerror}. Name another.") from None
    typer.echo(clean(f"The results go to {out.absolute()}."))
    checklist = Checklist(out / "results.json", {"device": mode}, resume=True)
    checklist.run(plan_machine_check(out, mode, 60 * minutes))


def _notebooks(specs: Sequence["LabSpec"], out: Path, options: "Options") -> list[dict[str, Any]]:
    from hanglab.course.spec import split_name
    from hanglab.teaching.notebooks import verify_notebooks

    results = verify_notebooks(
        specs, out, device=options.device, timeout=options.timeout, no_skips=options.no_skips
    )
    for result in results:
        print_row(result.status, f"{result.name:<28} {result.seconds:6.1f} s", result.message)
    return [
        {
            "lab": split_name(one.name)[1],
            "name": "notebook",
            "status": one.status,
            "message": one.message,
            "seconds": round(one.seconds, 2),
        }
        for one in results
    ]
