"""What `hanglab start` put in a learner's folder. It is how an edit is told from an older version."""

import json
import shlex
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from hanglab.course.learner.atomic import write_atomically
from hanglab.course.learner.progress import MANIFEST_FILE
from hanglab.model.errors import HanglabError

SCHEMA = 1


@dataclass
class Manifest:
    solutions: bool = True
    files: dict[str, str] = field(default_factory=dict)  # each file's hash as it was handed out


def read_manifest(root: Path) -> Manifest:
    file = root / MANIFEST_FILE
    if not file.exists():
        return Manifest()
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError):
        document = None
    match document:
        case {"schema": int(schema)} if schema > SCHEMA:
            raise HanglabError(f"{root} was set up by a newer hanglab (format {schema}). Upgrade hanglab.")
        case {"schema": int(), "solutions": bool(solutions), "files": dict(files)} if all(
            map(_inside, files)
        ):
            return Manifest(solutions, files)
    raise HanglabError(
        f"{file} is damaged, or is not hanglab's. Move it away and run "
        f"`hanglab start {shlex.quote(str(root))}`: your edits and progress will be kept."
    )


def write_manifest(root: Path, manifest: Manifest) -> None:
    document = {"schema": SCHEMA, "solutions": manifest.solutions, "files": manifest.files}
    write_atomically(root / MANIFEST_FILE, json.dumps(document, indent=2, sort_keys=True).encode() + b"\n")


def _inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts
