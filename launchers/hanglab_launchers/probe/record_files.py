"""Finds, reads and replaces the files of a node's record. Launchers and hanglab's reader both do."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import layout

Json = dict[str, Any]


def runs_home() -> Path:
    """Where runs go when the user names no folder."""
    if chosen := os.environ.get("HANGLAB_RUNS"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hanglab", "runs").absolute()


def rank_folders(node: Path) -> list[Path]:
    return sorted(node.glob(f"{layout.RANKS}/*"))


def read_status(rank_folder: Path) -> Json | None:
    for _ in range(5):
        line = read_text(rank_folder / layout.STATUS).partition("\n")[0]
        checksum, _comma, body = line[1:-1].partition(",")
        if not line:
            break
        if checksum == str(zlib.crc32(body.encode())):
            status: Json = json.loads(body)
            return status
    return None


def read_life(rank_folder: Path) -> list[Json]:
    return read_rows(rank_folder / layout.LIFE)


def read_text(file: Path) -> str:
    try:
        return file.read_bytes().decode(errors="replace")
    except FileNotFoundError:  # not written yet, or a segment that was just trimmed
        return ""


def read_rows(file: Path, *, whole: bool = False) -> list[Any]:
    """JSON lines, up to the first that is cut short."""
    lines = [read_text(file)] if whole else read_text(file).split("\n")[:-1]
    with suppress(ValueError):
        return list(json.loads(f"[{','.join(lines)}]"))
    return list(_until_damaged(lines))


def _until_damaged(lines: list[str]) -> Iterable[Any]:
    with suppress(ValueError):
        yield from map(json.loads, lines)


def publish(file: Path, record: Json) -> None:
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(json.dumps(record, separators=(",", ":")), encoding="ascii")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def amend(node: Path, facts: Json) -> None:
    """Add to a node's header what its launcher learns only once the job runs."""
    publish(node / layout.HEADER, json.loads((node / layout.HEADER).read_bytes()) | facts)
