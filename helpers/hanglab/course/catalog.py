"""Finds labs: the installed ones, a learner's copies, and an instructor's own."""

import os
from pathlib import Path

from hanglab.course.learner.progress import DEFAULT_FOLDER, nearest_learner_folder
from hanglab.course.spec import SPEC_FILE, LabSpec, load_spec, split_name
from hanglab.model.errors import HanglabError, suggestion

INSTALLED = (Path(__file__).parent.parent / "labs").resolve()


def is_lab(folder: Path) -> bool:
    # Unlike Path.is_file, this takes a folder that we may not enter, or an absurd name, for a no.
    return os.path.isfile(folder / SPEC_FILE)


def lab_folders(folder: Path) -> list[Path]:
    """The labs directly inside a folder, in course order, without reading them."""
    return sorted(filter(is_lab, folder.glob("[!.]*")))


def labs_in(folder: Path) -> list[LabSpec]:
    return [load_spec(one) for one in lab_folders(folder)]


def installed_labs() -> list[LabSpec]:
    return labs_in(INSTALLED)


def find_lab(name: str | int | Path, *, look_below: bool = True) -> LabSpec:
    """The lab with this path, folder name, number or slug.

    The learner's copy comes before the installed one: it is the current folder, is beside it or is inside it,
    or, with `look_below`, is in the learner's folder that we are in or beside.
    """
    text = str(name)
    if text and is_lab(Path(text)):
        return load_spec(Path(text))
    here = Path.cwd()
    nearby = [here, *lab_folders(here.parent)] if is_lab(here) else lab_folders(here)
    below = lab_folders(nearest_learner_folder() or here / DEFAULT_FOLDER) if look_below else []
    folders = nearby + below + lab_folders(INSTALLED)
    for folder in folders:
        if is_called(folder, text.rstrip("/")):
            return load_spec(folder)
    if os.path.isdir(text):
        raise HanglabError(f"{text} is not a lab: it has no {SPEC_FILE}. Name one lab's folder.")
    slugs = dict.fromkeys(split_name(folder.name)[1] for folder in folders)
    raise HanglabError(f"There is no lab '{text}'. {suggestion(text, slugs)} `hanglab list` shows them all.")


def find_labs(name: str) -> list[LabSpec]:
    """Every lab in a folder of labs, or else the one lab of that name."""
    inside = labs_in(Path(name)) if os.path.isdir(name) and not is_lab(Path(name)) else []
    return inside or [find_lab(name, look_below=False)]


def shipped(spec: LabSpec) -> LabSpec:
    """The installed lab that this one is a copy of; the lab itself if it is not one of hanglab's."""
    for folder in lab_folders(INSTALLED):
        if split_name(folder.name)[1] == spec.slug:
            return load_spec(folder)
    return spec


def is_called(folder: Path, name: str) -> bool:
    number, slug = split_name(folder.name)
    same_number = bool(number) and name.isdecimal() and name.lstrip("0") == number.lstrip("0")
    return same_number or name in (folder.name, slug)
