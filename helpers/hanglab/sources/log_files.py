"""Turns files, folders, stdin and pasted text into streams of UTF-8 blocks."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from hanglab.model.errors import HanglabError

BLOCK = 1 << 18
SAMPLE = 4096
# A script quotes the very messages that we look for.
NOT_LOGS = frozenset({".py", ".ipynb", ".sh", ".cc", ".cpp", ".cu", ".h", ".html", ".toml"})
UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
BYTE_ORDER_MARKS = {  # UTF-32 first: its little-endian mark starts with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\a\b\t\n\v\f\r\x1b"))


class UnreadableLog(HanglabError):
    """One source can't be read, or not to its end."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused  # by the system, so there may well be a log in it


@dataclass(frozen=True)
class Source:
    name: str
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    optional: bool = False  # found in a folder, so it need not be a log at all

    def blocks(self) -> Iterator[bytes]:
        try:
            with self.open() as stream:
                yield from self._decoded(_unpacked(stream))
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile):
            raise UnreadableLog(f"{self.name} is a damaged or unfinished archive. Copy it again.") from None
        except OSError as error:
            reason = error.strerror or error
            raise UnreadableLog(f"Can't read {self.name}: {reason}. Check the file.", refused=True) from None

    def _decoded(self, stream: io.BufferedIOBase) -> Iterator[bytes]:
        head = stream.read(SAMPLE)
        encoding = _encoding(head)
        if not encoding and _is_binary(head):
            raise UnreadableLog(f"{self.name} is binary, not a text log. If it is an archive, unpack it.")
        decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding else None
        blank = True
        block = head
        while block:
            text = decoder.decode(block).encode() if decoder else block
            blank = blank and not text.strip(b" \t\r\n\0")
            yield text
            block = stream.read1(BLOCK)  # read() would drop all it had unpacked of a damaged archive
        if blank:
            raise UnreadableLog(f"{self.name} is empty. Errors go to stderr: capture them with 2>&1.")


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe can't seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _unpacked(stream: IO[bytes]) -> io.BufferedIOBase:
    head = stream.read(8)
    whole = io.BufferedReader(_Rewound(head, stream))
    return next((unpack(whole) for magic, unpack in UNPACKERS.items() if head.startswith(magic)), whole)


def _encoding(head: bytes) -> str | None:
    """None for UTF-8, and for the one-byte encodings that agree with it on all that we look for."""
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2], head[1::2]
    for text, zeros, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
        if zeros.count(0) > 0.6 * len(zeros) and 0 not in text and not _is_binary(text):
            return encoding
    return None


def _is_binary(head: bytes) -> bool:
    # One run of zeros is no sign: NFS leaves such holes where several hosts append to a log.
    controls = len(head) - len(head.translate(None, CONTROL_BYTES))
    zero_runs = sum(1 for part in head.split(b"\0") if part) - 1
    return controls > 2 + len(head) / 50 or zero_runs > 4


def from_bytes(name: str, content: bytes) -> Source:
    return Source(name, lambda: io.BytesIO(content))


def from_text(name: str, text: str) -> Source:
    return from_bytes(name, text.encode(errors="replace"))


def from_stdin() -> Source:
    return Source("stdin", lambda: nullcontext(sys.stdin.buffer))


def from_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """A file counts once however often it is named: read twice, its ranks would look duplicated."""
    sources: dict[str, Source] = {}
    for given in paths:
        path = Path(os.path.expanduser(given))
        if not os.fspath(given) or not os.path.exists(path):
            raise HanglabError(f"There is no file or folder {os.fspath(given)[:200]!r}. Check the path.")
        is_folder = path.is_dir()
        files = list(_files_in(path)) if is_folder else [path]
        if not files:
            raise HanglabError(f"The folder {path} holds no logs. Name a log file, or a folder of them.")
        for file in files:
            source = Source(str(file), partial(_open, file), optional=is_folder)
            sources.setdefault(os.path.realpath(file), source)
    return list(sources.values())


def _open(file: Path) -> IO[bytes]:
    return file.open("rb")


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            file = Path(parent, name)
            if not name.startswith(".") and file.suffix not in NOT_LOGS and os.path.isfile(file):
                yield file
