"""Finds the files that `explain` was given: by path, in folders, on stdin or pasted."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hanglab.model.errors import HanglabError
from hanglab.sources.unpacking import may_be_a_log


@dataclass(frozen=True)
class LogFile:
    name: str
    open: Callable[[], BinaryIO]
    optional: bool = False  # found in a folder, so it need not be a log at all


def from_bytes(name: str, content: bytes) -> LogFile:
    return LogFile(name, lambda: io.BytesIO(content))


def from_text(name: str, text: str) -> LogFile:
    return from_bytes(name, text.encode(errors="replace"))


def from_stdin() -> LogFile:
    return LogFile("stdin", lambda: sys.stdin.buffer)


def from_paths(paths: Iterable[str | os.PathLike[str]]) -> list[LogFile]:
    """A file counts once however often it is named: read twice, its ranks would look duplicated."""
    sources: dict[str, LogFile] = {}
    for given in paths:
        path = Path(os.path.expanduser(given))
        if not os.fspath(given) or not os.path.exists(path):
            raise HanglabError(f"There is no file or folder {os.fspath(given)[:200]!r}. Check the path.")
        is_folder = path.is_dir()
        files = list(_files_in(path)) if is_folder else [path]
        if not files:
            raise HanglabError(f"The folder {path} holds no logs. Name a log file, or a folder of them.")
        for file in files:
            source = LogFile(str(file), partial(_open, file), optional=is_folder)
            sources.setdefault(os.path.realpath(file), source)
    return list(sources.values())


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(parent, name)
            if may_be_a_log(name) and os.path.isfile(file):
                yield file


def _open(file: Path) -> BinaryIO:
    """By descriptor, so that its content and not its name says how it is packed."""
    return open(os.open(file, os.O_RDONLY), "rb")
