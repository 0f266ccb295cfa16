"""The keeper's task for a multi-node torchrun job on virtual hosts: one agent on each."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from hanglab_launchers.hosts import wiring
from hanglab_launchers.hosts.host import Host
from hanglab_launchers.probe import layout, record_files
from hanglab_launchers.process import inspection
from hanglab_launchers.torchrun import node

POLL = 0.02
LAST_WORDS = 1.0  # for an agent to report on its ranks, once they have all ended


def run_agents(parameters: dict[str, Any], scratch: Path) -> int:
    """`hosts` holds each Host's fields, and `nodes` each Node's, by host name."""

    def run_agent(host: Host, pid: int) -> int:
        os.environ.update(host.env)
        return node.run_node(parameters["nodes"][host.name], scratch)

    return wiring.run_on_hosts([Host(**fields) for fields in parameters["hosts"]], scratch, run_agent, _wait)


def _wait(agents: list[int]) -> int:
    """After one agent has failed, another may wait minutes for it. Only living ranks are worth that."""
    statuses: dict[int, int] = {}
    deadline = None
    while len(statuses) < len(agents) and not (deadline and time.monotonic() > deadline):
        pid, status = os.waitpid(-1, os.WNOHANG)  # orphans are ours to reap too
        if pid in agents:
            statuses[pid] = abs(os.waitstatus_to_exitcode(status))
        elif not pid:
            time.sleep(POLL)
        if any(statuses.values()) and not deadline and not _any_rank_lives():
            deadline = time.monotonic() + LAST_WORDS
    return max(statuses.values())


def _any_rank_lives() -> bool:
    for rank in record_files.rank_folders(Path(os.environ[layout.FOLDER_VARIABLE])):
        with suppress(OSError):
            if inspection.lock_holder(rank) is not None:
                return True
    return False
