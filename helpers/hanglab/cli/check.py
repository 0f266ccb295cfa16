"""`hanglab check`: grade an exercise."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from hanglab.cli.common import Device, DeviceOption, JsonOption
from hanglab.cli.outputs import protect, write_json
from hanglab.views.text import clean

COLOURS = {"passed": "green", "failed": "red"}


def check(
    lab: Annotated[str, typer.Argument(metavar="LAB", help="A lab's number, slug, folder name or path.")],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The answer. The lab's exercise.py by default.")
    ] = None,
    device: DeviceOption = Device.AUTO,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="The limit for the job, in place of the lab's own."),
    ] = None,
    json: JsonOption = None,
) -> None:
    """Grade an exercise. Exits 1 unless it passes."""
    from hanglab.course import catalog
    from hanglab.course.grading import checking
    from hanglab.course.learner import progress

    spec = catalog.find_lab(lab)
    protect([json], [file, spec.folder, progress.nearest_learner_folder()])
    grade = checking.check(spec, file, device=device.value, timeout=timeout)
    typer.secho(f"{spec.slug}: {grade.status}", fg=COLOURS.get(grade.status, "yellow"), bold=True)
    typer.echo(clean(grade.feedback))
    if grade.printed:
        typer.echo(clean(f"Your code printed:\n{grade.printed}"))
    if grade.run and grade.status == "failed":
        typer.echo(f"Each rank's calls, stack and output: hanglab show {shlex.quote(str(grade.run.folder))}")
    run = grade.run.to_json() if grade.run else None
    write_json(
        json, {"schema": 1, "lab": spec.slug, "status": grade.status, "feedback": grade.feedback, "run": run}
    )
    raise typer.Exit(0 if grade.status == "passed" else 1)
