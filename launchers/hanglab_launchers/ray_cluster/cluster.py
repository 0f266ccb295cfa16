"""The owner's handle on a private Ray cluster. The cluster dies with the process that made it."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hanglab_launchers.hosts.host import Host
from hanglab_launchers.process.launch import START_LIMIT, Launch, LaunchError, Order
from hanglab_launchers.ray_cluster import nodes

QUOTED_LINES = 6


def environment_without_ray_settings(environment: dict[str, str]) -> dict[str, str]:
    """The user's RAY_ADDRESS and token are for a cluster of theirs, which must be left alone."""
    return {name: value for name, value in environment.items() if not name.startswith("RAY_")}


class Cluster:
    def __init__(self, hosts: Sequence[Host], env: dict[str, str], *, virtual: bool, warm: bool) -> None:
        """Starts it, and returns at once."""
        self._names = [host.name for host in (hosts if virtual else hosts[:1])]
        self._scratch: Path | None = None
        descriptor, self._log = tempfile.mkstemp(prefix="hanglab-ray-")
        self._output = os.fdopen(descriptor, errors="replace")
        parameters = {"hosts": list(map(asdict, hosts)), "virtual": virtual, "warm": warm, "log": self._log}
        task = f"{nodes.__name__}:run_cluster"
        env = environment_without_ray_settings(env)
        self._launch = Launch(Order(task=task, parameters=parameters, env=env, cwd=Path("/"), warm=warm))

    def wait_until_up(self, on_progress: Callable[[int, int], None]) -> None:
        """`on_progress` is told how many of how many nodes are up."""
        deadline, said = time.monotonic() + START_LIMIT, ""
        try:
            while not self._launch.wait(0.05) and time.monotonic() < deadline:
                said += self._output.read()
                if self._scratch is None and "\n" in said:
                    self._scratch = Path(said.partition("\n")[0])
                    os.unlink(self._log)
                up = (
                    sum(nodes.node_file(self._scratch, n).exists() for n in self._names)
                    if self._scratch
                    else 0
                )
                on_progress(up, len(self._names))
                if up == len(self._names):
                    return
            last = [line for line in (said + self._output.read()).splitlines()[1:] if line.strip()]
            raise LaunchError(
                "The Ray cluster did not start. It needs about 1 GB of free memory, and `hanglab doctor` "
                f"checks the rest. Ray said: {' '.join(last[-QUOTED_LINES:]) or 'nothing'}"
            )
        except BaseException:
            self.stop()
            raise

    def head(self) -> dict[str, Any] | None:
        """What a driver needs to run on the head node; None if the cluster has ended."""
        if self._scratch is None or self._launch.wait(0):
            return None
        with suppress(FileNotFoundError):
            os.utime(self._scratch / nodes.LAST_USE)
            return dict(json.loads(nodes.node_file(self._scratch, self._names[0]).read_bytes()))
        return None

    def stop(self) -> None:
        self._launch.stop()
        self._output.close()
        with suppress(FileNotFoundError):
            os.unlink(self._log)
