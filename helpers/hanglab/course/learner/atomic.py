"""Writes a file so that a reader, or a crash, meets either the old content or the new."""

import os
import uuid
from pathlib import Path


def write_atomically(file: Path, content: bytes) -> None:
    # Not tempfile: its files are private, and an instructor reads these under the learner's umask.
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
