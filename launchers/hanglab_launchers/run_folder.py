"""The run folder: what is in it, and how it is frozen.

A run folder holds one folder for each supervised node. While the job runs, the probes write below it.
Freezing gathers those files into snapshot.json, and from then on only the snapshot is read.
"""

import json
import os
import tempfile
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hanglab_launchers import masking
from hanglab_launchers.errors import HanglabError
from hanglab_launchers.probe import layout

Json = dict[str, Any]

HEADER = "run.json"
SNAPSHOT = "snapshot.json"
OUTPUT = "output"
LAUNCHER = "launcher"  # output files whose names begin like this belong to no rank
NODE = "node"  # the names of nodes' folders begin like this


def create(folder: Path, header: Json) -> Path:
    """Make a node's folder in `folder`, beside any that are there, and return it."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    node = Path(tempfile.mkdtemp(prefix=f"{NODE}-{os.uname().nodename}-", dir=folder.absolute()))
    for part in (layout.RANKS, layout.SOURCES, OUTPUT):
        (node / part).mkdir()
    (node / layout.GAPS).touch()
    _publish(node / HEADER, {"format": layout.FORMAT, "started": time.time(), **header})
    return node


def amend(node: Path, facts: Json) -> None:
    """Add to a node's header what its launcher learns only once the job runs."""
    _publish(node / HEADER, _read_versioned(node / HEADER) | facts)


def nodes(folder: Path) -> list[Path]:
    """The node folders in a run folder, or the node folder itself. Other files may lie beside them."""
    found = {file.parent for name in (HEADER, SNAPSHOT) for file in folder.glob(f"*/{name}")}
    ours = sorted(node for node in found if node.name.startswith(NODE) or (node / layout.RANKS).is_dir())
    return ours or [folder for name in (HEADER, SNAPSHOT) if (folder / name).exists()][:1]


def last_sign_of_life(node: Path) -> float:
    """When the node's job last wrote anything."""
    files = (
        [node / SNAPSHOT] if (node / SNAPSHOT).exists() else node.glob(f"{layout.RANKS}/*/{layout.STATUS}")
    )
    return max(file.stat().st_mtime for file in [*files, *node.glob(HEADER)])


def rank_folders(node: Path) -> list[Path]:
    return sorted(node.glob(f"{layout.RANKS}/*"))


def read_node(node: Path, *, with_output: bool = True) -> Json:
    """The secrets on the job's command line are masked, there and wherever the job repeated them."""
    frozen = (node / SNAPSHOT).exists()
    record = _read_versioned(node / (SNAPSHOT if frozen else HEADER))
    return masking.masked(record if frozen else record | _read_parts(node, with_output))


def _read_parts(node: Path, with_output: bool) -> Json:
    sources = [row for file in node.glob(f"{layout.SOURCES}/*") for row in _rows(file, whole=True)]
    return {
        "ranks": [_read_rank(folder) for folder in rank_folders(node)],
        "sources": {source["file"]: source["text"] for source in sources},
        "output": read_output(node) if with_output else {},
        "gaps": read_gaps(node),
        "captured": time.time(),
    }


def read_output(node: Path) -> dict[str, str]:
    return {file.name: _text(file) for file in sorted(node.glob(f"{OUTPUT}/*"))}


def read_gaps(node: Path) -> list[str]:
    """Why parts of the job were not recorded. A zero byte stands for a reason that found no room."""
    text = _text(node / layout.GAPS).replace("\0", f"\n{layout.NO_ROOM}\n")
    return list(dict.fromkeys(filter(None, text.splitlines())))


def freeze(node: Path, record: Json, *, replace: bool = False) -> None:
    """The first snapshot stands: when nodes share a folder, another supervisor may have frozen this one."""
    if replace or not (node / SNAPSHOT).exists():
        _publish(node / SNAPSHOT, record)


def forget_secrets(node: Path) -> None:
    """The header holds them while the job runs, as the process list does, so that readers can mask them."""
    _publish(node / HEADER, masking.masked(_read_versioned(node / HEADER)))


def read_status(rank_folder: Path) -> Json | None:
    for _ in range(5):
        line = _text(rank_folder / layout.STATUS).partition("\n")[0]
        checksum, _comma, body = line[1:-1].partition(",")
        if not line:
            break
        if checksum == str(zlib.crc32(body.encode())):
            status: Json = json.loads(body)
            return status
    return None


def read_life(rank_folder: Path) -> list[Json]:
    return _rows(rank_folder / layout.LIFE)


def _read_rank(folder: Path) -> Json:
    # The status comes first: calls made after it then show that it is out of date.
    status = read_status(folder)
    segments = sorted(folder.glob("calls-*.jsonl"), key=lambda file: int(file.stem.partition("-")[2]))
    return {
        "status": status,
        "life": read_life(folder),
        "segments": [_rows(segment) for segment in segments],
        "native_stack": _text(folder / layout.NATIVE_STACK),
    }


def _text(file: Path) -> str:
    try:
        return file.read_bytes().decode(errors="replace")
    except FileNotFoundError:  # not written yet, or a segment that was just trimmed
        return ""


def _rows(file: Path, *, whole: bool = False) -> list[Any]:
    """JSON lines, up to the first that is cut short."""
    lines = [_text(file)] if whole else _text(file).split("\n")[:-1]
    with suppress(ValueError):
        return list(json.loads(f"[{','.join(lines)}]"))
    return list(_until_damaged(lines))


def _until_damaged(lines: list[str]) -> Iterable[Any]:
    with suppress(ValueError):
        yield from map(json.loads, lines)


def _read_versioned(file: Path) -> Json:
    try:
        record: Json = json.loads(file.read_bytes())
        version = record["format"]
    except OSError as error:
        raise HanglabError(f"Can't read {file}: {error.strerror}. Check its permissions.") from None
    except (ValueError, KeyError, TypeError):
        raise damaged(file) from None
    if version != layout.FORMAT:
        raise HanglabError(
            f"{file} has format {version!r}, from a newer hanglab. Upgrade hanglab to open it."
        )
    return record


def damaged(path: Path) -> HanglabError:
    return HanglabError(f"{path} is damaged, or hanglab did not write it. Copy it again, or rerun the job.")


def _publish(file: Path, record: Json) -> None:
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(json.dumps(record, separators=(",", ":")), encoding="ascii")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
