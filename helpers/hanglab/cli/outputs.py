"""The files that commands write on request. None of them may replace a file that the command reads."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

import typer

from hanglab.model.errors import HanglabError

_SUFFIXES = {"--json": (".json",), "--html": (".html", ".htm"), "--csv": (".csv",)}
# How hanglab's own results begin. A progress file also opens with its schema, and goes on with its labs.
_EARLIER_RESULT = re.compile(
    rb'\{\s*"schema": 1,\s*"(outcome|checks|lab|passed|regraded|folder)"'
    rb"|<!DOCTYPE html>.*<title>hanglab|\xef\xbb\xbf\"learner\",\"lab\"",
    re.DOTALL,
)
_SCRIPTS = (".py", ".sh", ".sbatch", ".slurm")
LARGEST_SCRIPT = 1 << 20


def output_option(name: str, description: str) -> Any:
    def check(path: Path | None) -> Path | None:
        """Refuse a bad output path before the work is done, not after."""
        if path and path.is_dir():
            raise HanglabError(f"{path} is a folder. Give the name of a file to write.")
        if path and not path.parent.is_dir():
            raise HanglabError(f"Can't write {path}: there is no folder {path.parent}. Create it first.")
        # Which files a job reads can't be known, but a result does not belong in a file of another kind.
        if path and is_users_file(path) and path.resolve().suffix.lower() not in _SUFFIXES[name]:
            raise _refusal(path, f"is not a {_SUFFIXES[name][0]} file")
        return path

    return typer.Option(name, metavar="FILE", callback=check, help=description)


def is_users_file(path: Path) -> bool:
    """Whether writing there would lose something other than an earlier result."""
    if not path.is_file() or is_stream(path):
        return False
    with suppress(OSError), path.open("rb") as file:
        start = file.read(600)
        return bool(start.strip()) and not _EARLIER_RESULT.match(start)
    return True


def protect(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = ()) -> None:
    """`inputs` are files and folders. An earlier result that lies in such a folder may be replaced."""
    chosen = [path for path in outputs if path]
    for one, other in combinations(chosen, 2):
        if (one.is_file() or not one.exists()) and (one.resolve() == other.resolve() or _same(one, other)):
            raise HanglabError(f"{one} is named for two outputs. Give each a file of its own.")
    for source in filter(None, inputs):
        for path in filter(Path.is_file, chosen):
            is_inside = is_users_file(path) and any(_same(top, source) for top in path.resolve().parents)
            if is_inside or _same(path, source):
                raise _refusal(path, "is an input of this command")


def protect_from_job(outputs: Iterable[Path | None], command: Iterable[str]) -> None:
    """A job reads the files that its command line names, and perhaps those that its script names."""
    outputs, words = list(outputs), list(command)
    parts = [part for word in words for part in re.split(r"""[\s=,;&|<>()'"]+""", word)]
    files = [name for name in {*words, *parts, "/dev/stdin"} if os.path.isfile(name)]
    protect(outputs, [*files, *filter(os.path.isdir, parts)])
    for script in (Path(name) for name in files if name.endswith(_SCRIPTS)):
        with suppress(OSError), script.open("rb") as file:
            text = file.read(LARGEST_SCRIPT)
            for path in outputs:
                if path and is_users_file(path) and os.fsencode(path.name) in text:
                    raise _refusal(path, f"is named in {script}")


def is_stream(path: Path) -> bool:
    return str(path).startswith(("/dev/std", "/dev/fd/"))


def _same(one: Path, other: Path | str) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


def _refusal(path: Path, reason: str) -> HanglabError:
    return HanglabError(f"Won't overwrite {path}, which {reason}. Name another file for the result.")


def write_output(path: Path, text: str) -> None:
    data = text.encode(errors="backslashreplace")
    try:
        if path.is_file() and not is_stream(path):
            # Written whole and then moved, since the nodes of one job may all write the same file.
            draft = path.resolve().with_name(f".{path.name}.{os.urandom(4).hex()}")
            with suppress(PermissionError):  # the file may be writable where its folder is not
                draft.write_bytes(data)
                shutil.copymode(path, draft)
                draft.replace(path.resolve())
                return
        path.write_bytes(data)
    except OSError as error:
        raise HanglabError(f"Can't write {path}: {error.strerror}. Choose another file.") from None


def write_json(path: Path | None, result: Any) -> None:
    if path:
        write_output(path, json.dumps(result, indent=2) + "\n")
