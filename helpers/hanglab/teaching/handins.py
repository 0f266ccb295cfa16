"""Finds learners' folders and handed-in progress files, and gives each a name. Changes nothing.

Every file outside a learner's folder is either counted, or named with the reason why not.
"""

import json
import os
import re
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from hanglab.course.catalog import INSTALLED, is_lab
from hanglab.course.learner.progress import DEFAULT_FOLDER, MANIFEST_FILE, PROGRESS_FILE
from hanglab.course.spec import EXERCISE_FILE
from hanglab.model.errors import HanglabError

DEPTH = 4  # deep enough for /home/NAME/course/monday/hanglab-labs
LARGEST_FILE = 5 * 2**20
LARGEST_ARCHIVE = 200 * 2**20  # of the progress files and scripts in it, unpacked
MOST_MEMBERS = 50_000
MOST_NAMES = 30
# Parts of a path that every learner shares. A browser numbers its downloads: "progress (2).json".
NAMELESS = re.compile(rf"({DEFAULT_FOLDER.name}|{Path(PROGRESS_FILE).stem})( ?\([0-9]+\))?")


@dataclass(frozen=True)
class HandIn:
    progress: Path | None  # None until the learner has done something
    root: Path | None  # their folder; None for a progress file by itself
    path: Path  # as the instructor knows it: for one from an archive, the path through that
    unpacked: object = field(default=None, compare=False)  # keeps the archive's temporary folder alive


def find_hand_ins(paths: Sequence[Path]) -> tuple[dict[str, HandIn], list[str]]:
    """The hand-ins by learner's name, and a message for each file or folder that is not one."""
    problems: list[str] = []
    found: dict[Path, HandIn] = {}
    for path in paths:
        if not os.path.exists(path):
            raise HanglabError(f"There is no {path}, or it is closed to you. Name folders or progress files.")
        # A link is not followed for naming: an instructor may have made one to give a learner a name.
        path = Path(os.path.abspath(path))
        known_problems = len(problems)
        here = list(_search(path, 0, problems) if path.is_dir() else _read_file(path, problems))
        if not here and len(problems) == known_problems:
            problems.append(f"{path} holds no learner's folder or progress file.")
        for hand_in in here:
            found.setdefault(hand_in.path.resolve(), hand_in)
    return _named(list(found.values())), problems


def _search(folder: Path, depth: int, problems: list[str]) -> Iterator[HandIn]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__")))
    except OSError as error:
        problems.append(
            f"Can't look in {folder}: {error.strerror}. Ask its owner to hand in {PROGRESS_FILE}."
        )
        return
    if folder / MANIFEST_FILE in entries or any(map(_is_copy_of_a_lab, entries)):
        yield HandIn(
            folder / PROGRESS_FILE if os.path.isfile(folder / PROGRESS_FILE) else None, folder, folder
        )
        return
    too_deep, others = [], []
    for entry in entries:
        if os.path.isdir(entry) and depth < DEPTH:
            yield from _search(entry, depth + 1, problems)
        elif os.path.isdir(entry):
            too_deep.append(entry)
        elif os.path.isfile(entry) and entry.suffix.lower() in (
            ".json",
            ".zip",
            ".gz",
            ".tgz",
            ".tar",
            ".7z",
        ):
            yield from _read_file(entry, problems)
        else:
            others.append(entry)
    reasons = {"not a progress file or a zip archive": others, f"more than {DEPTH} folders down": too_deep}
    problems += [f"In {folder}, {reason}: {_listed(files)}." for reason, files in reasons.items() if files]


def _listed(files: list[Path]) -> str:
    rest = f", and {len(files) - MOST_NAMES:,} more" if len(files) > MOST_NAMES else ""
    return ", ".join(file.name for file in files[:MOST_NAMES]) + rest


def _is_copy_of_a_lab(folder: Path) -> bool:
    """Going by its name too, since NAME/exercise.py is a learner's hand-in and not a lab."""
    return os.path.isfile(folder / EXERCISE_FILE) and is_lab(INSTALLED / folder.name)


def _read_file(file: Path, problems: list[str]) -> Iterator[HandIn]:
    if file.suffix.lower() == ".zip":
        yield from _read_archive(file, problems)
    elif file.suffix.lower() in (".gz", ".tgz", ".tar", ".7z"):
        problems.append(f"{file} is an archive, and only zip archives are read. Unpack it first.")
    elif reason := _why_no_hand_in(file):
        problems.append(f"{file} {reason}.")
    else:
        root = file.parent if file.name == PROGRESS_FILE else None
        yield HandIn(file, root, root or file)


def _why_no_hand_in(file: Path) -> str | None:
    """A file that can't be read as JSON may be a damaged hand-in, so it counts as one."""
    try:
        if file.stat().st_size > LARGEST_FILE:
            return f"is over {LARGEST_FILE // 2**20} MB, which no progress file is"
        document = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    match document:
        case {"schema": _, "learners": _}:
            return "is the output of `hanglab class`, and not a hand-in"
        case {"schema": _, "labs": dict()}:
            return None
    return None if file.name == PROGRESS_FILE else "is JSON, but not a progress file"


def _read_archive(archive: Path, problems: list[str]) -> Iterator[HandIn]:
    scratch = tempfile.TemporaryDirectory(prefix="hanglab-hand-in-")
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [one for one in packed.infolist() if one.filename.lower().endswith((".json", ".py"))]
            inner = [one.filename for one in packed.infolist() if one.filename.lower().endswith(".zip")]
            if len(members) > MOST_MEMBERS or sum(one.file_size for one in members) > LARGEST_ARCHIVE:
                raise ValueError(f"it holds over {LARGEST_ARCHIVE // 2**20} MB or {MOST_MEMBERS:,} files")
            packed.extractall(scratch.name, members)  # which keeps every path inside the folder
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        problems.append(f"{archive} is an archive that can't be read: {error}. Ask for it again.")
        return
    inside: list[str] = []
    found = list(_search(Path(scratch.name), 0, inside))
    problems += [problem.replace(scratch.name, str(archive)) for problem in inside]
    problems += [f"{archive}/{name} is an archive inside an archive. Unpack the outer one." for name in inner]
    if not (found or inside or inner):
        problems.append(f"{archive} holds no learner's folder or progress file.")
    for hand_in in found:
        yield replace(hand_in, path=archive / hand_in.path.relative_to(scratch.name), unpacked=scratch)


def _named(hand_ins: list[HandIn]) -> dict[str, HandIn]:
    """Each is named by as much of the end of its path as tells it from the others."""
    trails = {hand_in: _trail(hand_in) for hand_in in hand_ins}
    named: dict[str, HandIn] = {}
    for length in range(1, max(map(len, trails.values()), default=0) + 1):
        names = {hand_in: "/".join(trail[-length:]) for hand_in, trail in trails.items()}
        uses = Counter([*named, *names.values()])
        for hand_in, name in names.items():
            if uses[name] == 1:
                named[name] = hand_in
                del trails[hand_in]
    named |= {str(hand_in.path): hand_in for hand_in in trails}
    return dict(sorted(named.items(), key=lambda item: item[0].casefold()))


def _trail(hand_in: HandIn) -> list[str]:
    parts = (re.sub(r"\.(json|zip)$", "", part, flags=re.IGNORECASE) for part in hand_in.path.parts[1:])
    # As in NAME/NAME.json.
    return [part for part, _ in groupby(one for one in parts if not NAMELESS.fullmatch(one))] or [
        hand_in.path.name
    ]
