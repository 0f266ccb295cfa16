"""Diagnoses a running job that was started without hanglab."""

import os
import time
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hanglab.diagnosis.commands import diagnose_command
from hanglab.jobs.recording import Recording
from hanglab.jobs.results import Run
from hanglab.messages.stacks import is_library
from hanglab.model.errors import HanglabError
from hanglab.sources.stack_samples import attached_jobs
from hanglab_launchers.probe import frames, layout
from hanglab_launchers.process.discovery import sample_jobs
from hanglab_launchers.process.launch import LaunchError


def attach(pids: Sequence[int], folder: Path | None) -> Run:
    started = time.time()
    try:
        jobs, unread = sample_jobs(pids)
    except LaunchError as error:
        raise HanglabError(str(error)) from None
    if not jobs:
        raise HanglabError(_nothing_found(pids, unread))
    header = {"host": os.uname().nodename, "started": started, "attached": {}}
    recording = Recording(folder, header)
    record = header | {
        "format": layout.FORMAT,
        "attached": jobs,
        "sources": _sources([row for rows in jobs.values() for row in rows]),
        "notes": [f"py-spy could not read process {pid}, which is a rank." for pid in unread],
        "captured": time.time(),
    }
    recording.freeze(recording.node, record)
    return Run(diagnose_command(attached_jobs([record])), recording.folder)


def _nothing_found(pids: Sequence[int], unread: Sequence[int]) -> str:
    if unread:
        return f"py-spy could not read process {unread[0]}. `py-spy dump --pid {unread[0]}` says why."
    where = f"at or below process {pids[0]}" if pids else "of yours on this host"
    return (
        f"Found no torch.distributed job {where}. Run `hanglab attach` on a node where the ranks run, inside "
        "their container; under Slurm, use `srun --overlap --jobid JOB hanglab attach`."
    )


def _sources(ranks: list[dict[str, Any]]) -> dict[str, str]:
    """Through the process's own root and working folder, which need not be ours."""
    sources: dict[str, str] = {}
    for process in (one for rank in ranks for one in (rank, *rank["children"])):
        for file in {frame["filename"] for thread in process["threads"] for frame in thread["frames"]}:
            if file not in sources and not is_library(file) and len(sources) < frames.MOST_SOURCES:
                path = f"/proc/{process['pid']}/{'root' if file.startswith('/') else 'cwd'}/{file}"
                with suppress(OSError, SyntaxError, UnicodeError), tokenize.open(path) as source:
                    sources[file] = source.read(frames.LARGEST_SOURCE)
    return sources
