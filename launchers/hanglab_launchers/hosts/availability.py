"""Whether this machine allows virtual hosts, found by building two."""

import functools
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hanglab_launchers.hosts import wiring
from hanglab_launchers.hosts.host import Host
from hanglab_launchers.process.interpreter import call_main

TRIAL_LIMIT = 120.0
# Settings that forbid user namespaces: the value that does, and one that doesn't.
_SWITCHES = (
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "15000"),
)


@dataclass(frozen=True)
class Obstacle:
    reason: str
    remedy: str


def obstacle() -> Obstacle | None:
    if sys.platform != "linux":
        return Obstacle("only Linux has network namespaces", "Use a Linux machine or virtual machine.")
    if not wiring.find_ip():
        return Obstacle("the ip program is not installed", "Install the iproute2 package.")
    return _try()


@functools.cache
def _try() -> Obstacle | None:
    with tempfile.TemporaryDirectory(prefix="hanglab-") as scratch:
        try:
            trial = subprocess.run(
                [*call_main(__name__), scratch], capture_output=True, text=True, timeout=TRIAL_LIMIT
            )
        except subprocess.TimeoutExpired:
            return Obstacle(f"making them took over {TRIAL_LIMIT:.0f} s", "Try again on a quieter machine.")
    if trial.returncode == 0:
        return None
    error = trial.stderr.strip().rpartition("\n")[2].rpartition("] ")[2] or f"status {trial.returncode}"
    return Obstacle(f"this system refused to make them ({error})", _remedy())


def _remedy() -> str:
    for name, forbidding, allowing in _SWITCHES:
        setting = Path("/proc/sys", *name.split("."))
        if os.access(setting, os.R_OK) and setting.read_text().strip() == forbidding:
            return f"{name} is {forbidding}; an administrator can run `sysctl {name}={allowing}`."
    return (
        "They need unprivileged user namespaces, and the veth and bridge kernel modules. A container "
        "usually forbids them: run hanglab outside it."
    )


def main() -> None:
    hosts = [Host(name=f"h{n}", management=f"192.0.2.{n}/24", fabric=f"198.51.100.{n}/24") for n in (1, 2)]
    sys.exit(wiring.run_on_hosts(hosts, Path(sys.argv[1]), lambda host, pid: 0))
