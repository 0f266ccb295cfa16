"""Finds learners' folders and handed-in progress files, and gives each a name. Changes nothing."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hanglab.course.catalog import INSTALLED, is_lab
from hanglab.course.learner.progress import DEFAULT_FOLDER, MANIFEST_FILE, PROGRESS_FILE
from hanglab.course.spec import EXERCISE_FILE
from hanglab.model.errors import HanglabError

DEPTH = 3  # deep enough for /home/NAME/course/hanglab-labs
# Parts of a path that every learner shares. A browser numbers its downloads: "progress (2).json".
NAMELESS = re.compile(rf"({DEFAULT_FOLDER.name}|{Path(PROGRESS_FILE).stem})( ?\([0-9]+\))?")


@dataclass(frozen=True)
class HandIn:
    progress: Path | None  # None until the learner has done something
    root: Path | None  # their folder; None for a progress file by itself

    @property
    def path(self) -> Path:
        path = self.root or self.progress
        assert path
        return path


def find_hand_ins(paths: Sequence[Path]) -> tuple[dict[str, HandIn], list[str]]:
    """The hand-ins by learner's name, and a message for each place that could not be read."""
    problems: list[str] = []
    found: dict[Path, HandIn] = {}
    for path in paths:
        if not os.path.exists(path):
            raise HanglabError(f"There is no {path}, or it is closed to you. Name folders or progress files.")
        # A link is not followed for naming: an instructor may have made one to give a learner a name.
        path = Path(os.path.abspath(path))
        known_problems = len(problems)
        here = list(_search(path, 0, problems)) if path.is_dir() else [_single_file(path)]
        if not here and len(problems) == known_problems:
            problems.append(f"{path} holds no learner's folder or progress file. Unpack any archives first.")
        for hand_in in here:
            found.setdefault(hand_in.path.resolve(), hand_in)
    return _named(list(found.values())), problems


def _single_file(file: Path) -> HandIn:
    return HandIn(file, file.parent if file.name == PROGRESS_FILE else None)


def _search(folder: Path, depth: int, problems: list[str]) -> Iterator[HandIn]:
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "__")))
    except OSError as error:
        problems.append(
            f"Can't look in {folder}: {error.strerror}. Ask its owner to hand in {PROGRESS_FILE}."
        )
        return
    progress = folder / PROGRESS_FILE if os.path.isfile(folder / PROGRESS_FILE) else None
    if folder / MANIFEST_FILE in entries or any(map(_is_copy_of_a_lab, entries)):
        yield HandIn(progress, folder)
        return
    for entry in entries:
        if os.path.isdir(entry):
            if depth < DEPTH:
                yield from _search(entry, depth + 1, problems)
        elif _may_be_progress(entry, depth):
            yield _single_file(entry)
        elif depth == 0 and entry.suffix.lower() in (".zip", ".gz", ".tgz", ".tar"):
            problems.append(f"{entry} is an archive. Unpack it to have it read.")


def _is_copy_of_a_lab(folder: Path) -> bool:
    """Going by its name too, since NAME/exercise.py is a learner's hand-in and not a lab."""
    return os.path.isfile(folder / EXERCISE_FILE) and is_lab(INSTALLED / folder.name)


def _may_be_progress(file: Path, depth: int) -> bool:
    # Hand-ins get renamed, as to ada.json. Further down, most JSON files are something else.
    named_so = depth == 0 or "progress" in file.name.lower()
    return named_so and file.suffix.lower() == ".json" and os.path.isfile(file)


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
    path = hand_in.root or hand_in.path.with_suffix("")
    return [part for part in path.parts[1:] if not NAMELESS.fullmatch(part)] or [path.name]
