"""Where runs go when the user names no folder, and how old ones are deleted from there."""

import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from hanglab.sources import node_files
from hanglab_launchers.probe import layout, record_files

KEPT_RUNS = 200
KEPT_DAYS = 14
SAFE_FROM_PRUNING = 3600.0
# Holds the name that hanglab gave the folder, so a run that was renamed or copied no longer counts.
PRUNABLE = ".prunable"


def new_run() -> Path:
    record_files.runs_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    prune()
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=record_files.runs_home()))
    (folder / PRUNABLE).write_text(folder.name)
    return folder


def keep(folder: Path) -> None:
    """A folder that the user has named is theirs, whoever made it."""
    (folder / PRUNABLE).unlink(missing_ok=True)


def prune() -> None:
    now = time.time()
    runs = sorted((mark.parent for mark in record_files.runs_home().glob(f"*/{PRUNABLE}")), reverse=True)
    for position, run in enumerate(runs):
        limit = KEPT_DAYS * 86400 if position < KEPT_RUNS else SAFE_FROM_PRUNING
        with suppress(OSError, ValueError):  # another hanglab may be pruning too
            if now - run.stat().st_mtime >= limit and _is_ours_alone(run) and _is_over(run, now):
                shutil.rmtree(run)


def _is_ours_alone(run: Path) -> bool:
    """Someone who saved their notes or a report in it means to keep it."""
    ours = {run / PRUNABLE, *node_files.nodes(run)}
    return (run / PRUNABLE).read_text() == run.name and set(run.iterdir()) <= ours


def _is_over(run: Path, now: float) -> bool:
    running = [node for node in node_files.nodes(run) if not (node / layout.SNAPSHOT).exists()]
    return all(now - node_files.last_sign_of_life(node) > SAFE_FROM_PRUNING for node in running)
