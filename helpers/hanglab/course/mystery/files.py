"""A case's folder, which is the learner's from the moment that it is made."""

import os
import tempfile
from pathlib import Path

from hanglab.course.catalog import INSTALLED
from hanglab.course.learner.atomic import write_atomically
from hanglab.course.mystery.case import SCRIPT_FILE, SLUG_PREFIX, Case
from hanglab.model.errors import HanglabError

FOLDER_PREFIX = "case-"


def hand_out(case: Case, parent: Path) -> Path:
    """Write whichever of the case's files are missing, and return their folder."""
    parent = parent.expanduser().resolve()
    if parent.is_relative_to(INSTALLED):  # what is written there would be handed to every learner
        parent = Path(tempfile.mkdtemp(prefix="hanglab-mystery-"))
    folder = parent / f"{FOLDER_PREFIX}{case.seed}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in case.files.items():
            if not os.path.lexists(folder / name):
                write_atomically(folder / name, content)
    except OSError as error:
        raise HanglabError(
            f"Can't write the case to {folder}: {error.strerror}. Name another place with folder=."
        ) from None
    return folder


def scripts_in(root: Path) -> dict[str, Path]:
    """The cases' scripts by slug, from a learner's folder and those directly in it, such as mystery/."""
    pattern = f"{FOLDER_PREFIX}*/{SCRIPT_FILE}"
    scripts = filter(os.path.isfile, [*root.glob(pattern), *sorted(root.glob(f"[!.]*/{pattern}"))])
    return {SLUG_PREFIX + script.parent.name.removeprefix(FOLDER_PREFIX): script for script in scripts}


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise HanglabError(
            f"Can't read {file}: {error.strerror}. `hanglab.mystery` writes a case's missing files again."
        ) from None
