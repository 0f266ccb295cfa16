"""Runs test programs where nothing can leave the machine.

As a program, `virtual_hosts.py SCRATCH COMMANDS_AS_JSON` runs one command on each of two virtual hosts.
"""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from hanglab.jobs.placement import obstacle_to_virtual_hosts
from hanglab_launchers.hosts import wiring
from hanglab_launchers.hosts.host import Host

HOSTS = [
    Host(name="node-a", management="192.0.2.1/24", fabric="198.51.100.1/24"),
    Host(name="node-b", management="203.0.113.2/24", fabric="198.51.100.2/24"),
]


def require_hosts():
    if missing := obstacle_to_virtual_hosts():
        pytest.skip(f"no virtual hosts: {missing.reason}")


def on_two_hosts(scratch, commands):
    """Returns each host's status and output."""
    require_hosts()
    command = [sys.executable, __file__, str(scratch), json.dumps(commands, default=str)]
    subprocess.run(_sealed(command), timeout=280, check=True)
    return [json.loads((scratch / f"{host.name}.json").read_text()) for host in HOSTS]


def run_sealed(folder, program, *, before="true"):
    """Runs Python source with only a loopback interface, and returns the JSON on its last line of output.

    `before` is a shell command for inside the namespaces.
    """
    require_hosts()
    script = folder / "sealed.py"
    script.write_text(textwrap.dedent(program))
    command = _sealed([sys.executable, script], before)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def _sealed(command, before="true"):
    setup = f'{wiring.find_ip()} link set lo up && {before} && "$@"'
    namespaces = ["--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return ["unshare", *namespaces, "sh", "-c", setup, "sh", *map(str, command)]


if __name__ == "__main__":
    scratch, commands = Path(sys.argv[1]), json.loads(sys.argv[2])

    def run_command(host, pid):
        done = subprocess.run(commands[HOSTS.index(host)], capture_output=True, text=True)
        result = {"status": done.returncode, "output": done.stdout + done.stderr}
        (scratch / f"{host.name}.json").write_text(json.dumps(result))
        return 0

    sys.exit(wiring.run_on_hosts(HOSTS, scratch, run_command))
