"""Turns files, folders, stdin and pasted text into streams of UTF-8 blocks."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from xopen import xopen

from hanglab.model.errors import HanglabError

BLOCK = 1 << 18
SAMPLE = 4096
# A script quotes the very messages that we look for.
NOT_LOGS = frozenset({".py", ".ipynb", ".sh", ".cc", ".cpp", ".cu", ".h", ".html", ".toml"})
_CONTROL_CODES = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_HOLE = re.compile(b"\0{4,}")  # NFS leaves these where several hosts append to one log


class UnreadableLog(HanglabError):
    """One source can't be read, or not to its end."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused  # by the system, so there may well be a log in it


@dataclass(frozen=True)
class LogFile:
    name: str
    open: Callable[[], BinaryIO]
    optional: bool = False  # found in a folder, so it need not be a log at all

    def blocks(self) -> Iterator[bytes]:
        blank = True
        try:
            with self.open() as packed, xopen(packed, "rb", threads=0) as stream:
                for block in self._decoded(stream):
                    blank = blank and not block.strip(b" \t\r\n\0")
                    yield block
        except UnreadableLog:
            raise
        except Exception as error:  # each decompressor has errors of its own, and none has a system's number
            if isinstance(error, OSError) and error.errno:
                message = f"Can't read {self.name}: {error.strerror}. Check the file."
                raise UnreadableLog(message, refused=True) from None
            raise UnreadableLog(f"{self.name} is a damaged or unfinished archive. Copy it again.") from error
        if blank:
            raise UnreadableLog(f"{self.name} is empty. Errors go to stderr: capture them with 2>&1.")

    def _decoded(self, stream: Any) -> Iterator[bytes]:
        block = stream.read(SAMPLE)
        # A log, like JSON, is in one of Unicode's encodings, or agrees with UTF-8 on all that we look for.
        decoder = codecs.getincrementaldecoder(json.detect_encoding(_HOLE.sub(b"", block)))("replace")
        if len(_CONTROL_CODES.findall(text := decoder.decode(block))) > 2 + len(text) / 50:
            raise UnreadableLog(f"{self.name} is binary, not a text log. If it is an archive, unpack it.")
        yield text.encode()
        while block := stream.read1(BLOCK):  # read() would drop all it had unpacked of a damaged archive
            yield decoder.decode(block).encode()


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
            if not name.startswith(".") and file.suffix not in NOT_LOGS and os.path.isfile(file):
                yield file


def _open(file: Path) -> BinaryIO:
    """By descriptor, so that its content and not its name says how it is packed."""
    return open(os.open(file, os.O_RDONLY), "rb")
