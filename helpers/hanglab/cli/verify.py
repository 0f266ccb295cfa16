"""`hanglab verify`: do the labs fail, and do their fixes work, as lab.toml says?"""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hanglab.cli.common import Device, DeviceOption, JsonOption
from hanglab.cli.outputs import protect, write_json
from hanglab.model.errors import HanglabError
from hanglab.views.text import clean

if TYPE_CHECKING:
    from hanglab.course.spec import LabSpec
    from hanglab.teaching.verification import Check, Options

COLOURS = {"passed": "green", "failed": "red", "skipped": "yellow"}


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
) -> None:
    """Run every variant, exercise and solution, and compare each with lab.toml."""
    from hanglab.course import catalog
    from hanglab.jobs.preflight import check_timeout
    from hanglab.teaching.verification import Options

    check_timeout(timeout)
    if notebooks and (cold or repeat > 1):
        raise HanglabError(
            "--cold and --repeat apply to scripts, not to --notebooks. Run verify once for each."
        )
    found = [spec for name in labs for spec in catalog.find_labs(name)] if labs else catalog.installed_labs()
    specs = list({spec.folder: spec for spec in found}.values())
    if not specs:
        raise HanglabError(f"There are no labs in {catalog.INSTALLED}. Install hanglab again.")
    protect([json], [spec.folder for spec in specs])
    options = Options(device=device.value, timeout=timeout, no_skips=no_skips, repeat=repeat, cold=cold)
    rows = _notebooks(specs, notebooks, options) if notebooks else _scripts(specs, options)
    counts = Counter(row["status"] for row in rows)
    typer.echo("\n" + ", ".join(f"{counts[status]} {status}" for status in COLOURS))
    write_json(json, {"schema": 1, "passed": not counts["failed"], "checks": rows})
    raise typer.Exit(1 if counts["failed"] else 0)


def _scripts(specs: Sequence["LabSpec"], options: "Options") -> list[dict[str, Any]]:
    from hanglab.teaching.verification import verify as verify_labs

    rows: list[dict[str, Any]] = []
    for check in verify_labs(specs, options):
        if not rows or rows[-1]["lab"] != check.lab:
            typer.secho(check.lab, bold=True)
        _print_row(check.status, f"{check.name:<22} {_summary(check)}", check.message)
        if check.folder:
            typer.echo(f"{'':11}See it with: hanglab show {shlex.quote(check.folder)}")
        rows.append(asdict(check))
    return rows


def _summary(check: "Check") -> str:
    if not check.outcomes:
        return ""
    counts = Counter(check.outcomes)
    repeated = len(check.outcomes) > 1
    outcomes = ", ".join(f"{count} {outcome}" if repeated else outcome for outcome, count in counts.items())
    failures = f"  ({check.failures} not as expected)" if repeated and check.failures else ""
    return f"{outcomes:<9} {check.device} {check.seconds:6.1f} s{failures}"


def _notebooks(specs: Sequence["LabSpec"], out: Path, options: "Options") -> list[dict[str, Any]]:
    from hanglab.course.spec import split_name
    from hanglab.teaching.notebooks import verify_notebooks

    results = verify_notebooks(
        specs, out, device=options.device, timeout=options.timeout, no_skips=options.no_skips
    )
    for result in results:
        _print_row(result.status, f"{result.name:<28} {result.seconds:6.1f} s", result.message)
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


def _print_row(status: str, text: str, message: str) -> None:
    typer.echo(f"  {typer.style(f'{status:<8}', fg=COLOURS[status])} {text}".rstrip())
    for line in clean(message).splitlines():
        typer.echo(f"{'':11}{line}")
