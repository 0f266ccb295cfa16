"""Says where a learner stands on a lab, from their record and their files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from hanglab.course import catalog
from hanglab.course.lab_jobs import missing_needs, obstacle
from hanglab.course.learner.progress import Progress
from hanglab.course.learner.progress_file import GradeRecord, LabRecord, file_hash
from hanglab.course.spec import LabSpec, Launch, split_name


class State(StrEnum):
    NOT_STARTED = "not-started"
    STARTED = "started"
    FAILED = "failed"
    PASSED = "passed"
    EDITED = "edited"  # passed, but the file has changed since
    SKIPPED = "skipped"  # the machine could not run the check
    UNVERIFIED = "unverified"  # a pass that regrading had no file to check
    UNREADABLE = "unreadable"  # the progress file is damaged


@dataclass(frozen=True)
class Entry:
    """A line of the course map."""

    spec: LabSpec
    state: State
    needs: tuple[str, ...]
    obstacle: str | None
    updated: datetime | None = None  # when the learner last worked on it


def state_of(record: LabRecord | None, root: Path | None) -> State:
    """`root` is the learner's folder; None if only their progress file is at hand."""
    if record is None:
        return State.NOT_STARTED
    if record.grade is None or record.grade.status == "unattempted":
        return State.STARTED
    if record.grade.status == "passed" and root and _changed_since(record.grade, root):
        return State.EDITED
    return State(record.grade.status)


def graded_file(grade: GradeRecord, root: Path) -> Path | None:
    """The name comes from a file that may have been handed in, so it is followed only inside that folder."""
    file = root / grade.file
    return file if os.path.isfile(file) and file.resolve().is_relative_to(root.resolve()) else None


def course_entries(root: Path | None) -> list[Entry]:
    """The installed labs, then any others in the learner's folder, each with the learner's state."""
    specs = catalog.installed_labs()
    installed = {spec.slug for spec in specs}
    others = catalog.lab_folders(root) if root else []
    specs += [catalog.find_lab(folder) for folder in others if split_name(folder.name)[1] not in installed]
    records = Progress(root).read() if root else {}
    return [
        Entry(
            spec,
            state_of(records.get(spec.slug), root),
            _needs(spec),
            lab_obstacle(spec),
            record.updated if record else None,
        )
        for spec in specs
        for record in [records.get(spec.slug)]
    ]


def other_notebooks() -> list[Path]:
    """The installed notebooks that belong to no lab: the index, then the capstone."""
    below = (file for file in catalog.INSTALLED.glob("[!.]*/*.ipynb") if not catalog.is_lab(file.parent))
    return sorted(catalog.INSTALLED.glob("*.ipynb")) + sorted(below)


def next_lab(entries: Sequence[Entry]) -> Entry | None:
    """From the lab that they touched last, the first that is not yet passed and that this machine can run."""
    touched = [(entry.updated, place) for place, entry in enumerate(entries) if entry.updated]
    _, last = max(touched, default=(None, 0))
    # Whoever went past the first lab, an introduction, has no need of it until the rest are done.
    onward = [*entries[last:], *entries[1:last], *entries[:1]]
    return next((entry for entry in onward if entry.state != State.PASSED and not entry.obstacle), None)


def lab_obstacle(spec: LabSpec, *, whole: bool = False) -> str | None:
    """Why this machine can't run a lab's lesson, or with `whole` every part of it; None if it can.

    A lesson passes over the variants that need virtual hosts, where the machine has none.
    """
    essential = [one for one in launches(spec) if whole or not one.hosts or missing_needs(one.needs)]
    return next(filter(None, map(obstacle, essential)), None)


def launches(spec: LabSpec) -> list[Launch]:
    return [spec.exercise.launch, *(variant.launch for variant in spec.variants.values())]


def _needs(spec: LabSpec) -> tuple[str, ...]:
    return tuple(dict.fromkeys(need for launch in launches(spec) for need in launch.needs))


def _changed_since(grade: GradeRecord, root: Path) -> bool:
    file = graded_file(grade, root)
    try:
        return file is not None and file_hash(file) != grade.sha256
    except OSError:
        return False
