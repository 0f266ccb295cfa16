"""The keeper's task for a Ray cluster: a node on each virtual host, or one node on loopback.

It ends, and the keeper then removes everything, when a node fails or no job has come for a long time.
"""

import json
import os
import secrets
import sys
import time
from pathlib import Path
from typing import Any

from hanglab_launchers.hosts import wiring
from hanglab_launchers.hosts.host import FABRIC, Host
from hanglab_launchers.process.fork_server import ForkServer, status_of
from hanglab_launchers.process.keeper import fork
from hanglab_launchers.ray_cluster import confinement

LOOPBACK = "127.0.0.1"
PORT = 6379
IDLE_LIMIT = 30 * 60.0
POLL = 0.05
LAST_USE = "last-use"
_NODE_FLAGS = (
    "--block",
    "--num-cpus=0",  # Ray would start an idle worker for each
    "--num-gpus=0",
    "--object-store-memory=80000000",
    "--include-log-monitor=false",
    # Free ports, so that another cluster on this machine keeps the usual ones.
    "--min-worker-port=0",
    "--max-worker-port=0",
    "--dashboard-agent-listen-port=0",
)
_HEAD_FLAGS = ("--head", "--include-dashboard=false", "--no-monitor")
# Ray's own limits would take a node on a crowded classroom machine for a dead one.
_PATIENCE = {
    "RAY_health_check_failure_threshold": "60",
    "RAY_worker_register_timeout_seconds": "240",
}


def node_file(scratch: Path, name: str) -> Path:
    """Appears once the node is up. It holds the node's `pid`, and the `env` that a driver there needs."""
    return scratch / f"{name}.json"


def run_cluster(parameters: dict[str, Any], scratch: Path) -> int:
    """`hosts` holds each Host's fields. Without `virtual`, only the first is started, and on loopback."""
    log = os.open(parameters["log"], os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.chdir(scratch)
    print(scratch, flush=True)
    (scratch / LAST_USE).touch()
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), **_PATIENCE)
    hosts = [Host(**fields) for fields in parameters["hosts"]]
    head = hosts[0].address(FABRIC) if parameters["virtual"] else LOOPBACK

    def run_node(host: Host, pid: int) -> int:
        os.environ.update(host.env)
        confinement.confine(scratch, f"{head}:{PORT}")
        number = hosts.index(host)
        if not parameters["virtual"]:
            flags = [*_HEAD_FLAGS, f"--node-ip-address={LOOPBACK}", "--port=0"]
        else:
            flags = [*_HEAD_FLAGS, f"--port={PORT}"] if number == 0 else [f"--address={head}:{PORT}"]
            flags.append(f"--node-ip-address={host.address(FABRIC)}")
        after = node_file(scratch, hosts[0].name) if number else None
        return _serve(scratch, number, flags, after, node_file(scratch, host.name), pid, parameters["warm"])

    if not parameters["virtual"]:
        return run_node(hosts[0], os.getpid())
    return wiring.run_on_hosts(hosts, scratch, run_node, _wait_for_first)


def _wait_for_first(nodes: list[int]) -> int:
    while os.wait()[0] not in nodes:
        pass
    return 1


def _prepare_worker(pid: int, arguments: list[str], _: dict[str, str]) -> tuple[dict[str, str], list[int]]:
    """Ray's agents exit unless this variable names their parent. They still end with their shims."""
    is_agent = "agent" in "/".join(Path(arguments[1]).parts[-2:])
    return {"RAY_RAYLET_PID": str(os.getpid())} if is_agent else {}, []


def _serve(
    scratch: Path, number: int, flags: list[str], after: Path | None, ready: Path, pid: int, warm: bool
) -> int:
    from ray.scripts import scripts

    # Where Ray Client is installed, a head serves it on a fixed port unless told not to.
    if "--head" in flags and scripts.get_ray_client_dependency_error() is None:  # type: ignore[attr-defined]
        flags = [*flags, "--ray-client-server-port=0"]
    server = ForkServer(scratch / f"forks-{number}", _prepare_worker, warm=warm)
    if server.forks:
        os.environ[confinement.FORKS_VARIABLE] = str(scratch / f"forks-{number}")
    temp = scratch / str(number)
    started = temp / "ray_current_cluster"  # `ray start` writes the cluster's address there, last of all

    def ray_start() -> int:
        while after and not after.exists():  # the owner limits this wait
            time.sleep(POLL)
        sys.argv = ["ray", "start", *flags, *_NODE_FLAGS, f"--temp-dir={temp}"]
        scripts.main()
        return 1

    node = fork(ray_start)
    while status_of(node) is None and time.time() - (scratch / LAST_USE).stat().st_mtime < IDLE_LIMIT:
        server.serve(POLL)
        if not ready.exists() and started.exists() and (address := started.read_text().strip()):
            shared = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", confinement.FORKS_VARIABLE)
            env = {name: os.environ[name] for name in shared if name in os.environ}
            draft = ready.with_suffix(".draft")
            draft.write_text(json.dumps({"pid": pid, "env": env | {"RAY_ADDRESS": address}}))
            draft.replace(ready)
    return 1
