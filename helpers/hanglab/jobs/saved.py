"""Diagnoses a job from what it left behind: its run folders, or its logs."""

import os
from collections.abc import Sequence
from pathlib import Path

from hanglab.diagnosis.commands import diagnose_command
from hanglab.diagnosis.diagnose import diagnose
from hanglab.jobs.results import Diagnosis, Run
from hanglab.model.errors import HanglabError
from hanglab.sources import log_files
from hanglab.sources.logs import read_logs


def show(folders: Sequence[Path]) -> Run:
    from hanglab.sources.run_folders import read_folders

    return Run(diagnose_command(read_folders(folders)), folders[0])


def explain(files: Sequence[log_files.LogFile]) -> Diagnosis:
    return Diagnosis(diagnose(read_logs(files)))


def files_named(logs: Sequence[str | os.PathLike[str]], text: str | None) -> list[log_files.LogFile]:
    """The arguments of `hanglab.explain`."""
    if text is not None and not isinstance(text, str):
        raise HanglabError(
            f"text= takes the log as a str, not as {type(text).__name__}. Pass a path without it."
        )
    for log in logs:
        if not isinstance(log, str | os.PathLike):
            raise HanglabError(
                f"explain takes paths or text, not {type(log).__name__}. Unpack a list with explain(*logs)."
            )
    texts = [log for log in logs if isinstance(log, str) and "\n" in log]
    paths = [log for log in logs if log not in texts]
    texts += [] if text is None else [text]
    for path in paths:
        if isinstance(path, str) and " " in path and not os.path.exists(os.path.expanduser(path)):
            raise HanglabError(
                f"There is no file {path[:200]!r}. If that is the log itself, pass it as text=."
            )
    pasted = [
        log_files.from_text("pasted" if len(texts) == 1 else f"pasted-{number}", one)
        for number, one in enumerate(texts, 1)
    ]
    return [*log_files.from_paths(paths), *pasted]
