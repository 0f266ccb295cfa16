"""Launches a job that needs several hosts: torchrun or Ray on virtual hosts, or their loopback forms."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hanglab.job import Job, Placement
from hanglab.recording import Recording
from hanglab.result import Run
from hanglab.supervisor import Policy, Supervisor
from hanglab_launchers import devices
from hanglab_launchers.errors import HanglabError
from hanglab_launchers.hosts.host import MANAGEMENT
from hanglab_launchers.launch import Launch, Order, probed
from hanglab_launchers.probe import layout
from hanglab_launchers.ray_cluster import actors
from hanglab_launchers.ray_cluster.cluster import Cluster, environment_without_ray_settings
from hanglab_launchers.torchrun import Node
from hanglab_launchers.warm import client

Starting = Callable[[int, int], None]  # how many Ray nodes are up, of how many
Task = tuple[str, dict[str, Any], dict[str, str]]  # its name, parameters and environment

STORE_PORT = "29500"  # on a network of the job's own, so always free
# This machine's RDMA adapters belong to no virtual host, and would let NCCL go round their network.
_NO_RDMA = {"NCCL_IB_DISABLE": "1"}

_lock = threading.Lock()
_shared: tuple[object, Cluster] | None = None  # the Ray cluster that jobs reuse, and what it was made from


def execute_placed(job: Job, placement: Placement, policy: Policy, on_starting: Starting | None) -> Run:
    device = devices.choose(job.device, job.nproc, may_share_gpu=job.is_lab)
    script = [str(job.script), *job.args]
    warm = job.warm and client.can_serve({**os.environ, **job.env})
    if placement.ray:
        prepared = _ray_task(job, placement, device.mode, script, warm, on_starting or (lambda *_: None))
    else:
        prepared = _torchrun_task(job, placement, device.mode, script, warm)
    with prepared as (task, parameters, env):
        header = {
            "command": script,
            "device": device.mode,
            "world_size": job.nproc,
            "notes": [note for note in (placement.note, device.note) if note],
        }
        recording = Recording(job.folder, header)
        node = recording.node
        # A Ray driver is no rank, and what it passes on to its actors must be the script's doing alone.
        env = env | {layout.FOLDER_VARIABLE: str(node)} if placement.ray else probed(env, node)
        order = Order(
            task=task, parameters=parameters, env=env, cwd=(job.cwd or Path()).absolute(), warm=warm
        )
        return Supervisor(Launch(order), recording, policy).run()


def _without_network_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The user's own settings are for their network, not the lab's."""
    return {name: value for name, value in environment.items() if not name.startswith(("GLOO_", "NCCL_"))}


def _device_settings(mode: str) -> dict[str, str]:
    """What the device mode sets, less the loopback interface that it names for a job on one machine."""
    env = devices.environment(mode, single_machine=False)
    chosen = {name: env[name] for name in env if env[name] != os.environ.get(name)}
    if "CUDA_VISIBLE_DEVICES" in env:
        chosen["CUDA_VISIBLE_DEVICES"] = env["CUDA_VISIBLE_DEVICES"]
    return chosen | (devices.SHARED_GPU if mode == "shared-gpu" else {})


@contextmanager
def _torchrun_task(
    job: Job, placement: Placement, mode: str, script: list[str], warm: bool
) -> Iterator[Task]:
    hosts = [host for host in placement.hosts if host.ranks]
    env = _without_network_settings(os.environ) | _device_settings(mode) | dict(job.env)
    by_rank = devices.environment_by_rank(mode, job.nproc)
    if not placement.virtual:
        for rank, host in enumerate(one for one in hosts for _ in range(one.ranks)):
            by_rank[str(rank)] = {**by_rank.get(str(rank), {}), **host.env}
        node = Node(
            script=script,
            flags={"nproc-per-node": str(job.nproc)},
            env_by_rank=by_rank,
            warm=warm,
            quick_exit=True,
        )
        yield "hanglab_launchers.torchrun:run_node", vars(node), env
        return

    master = hosts[0].address(MANAGEMENT)
    nodes, described = {}, []
    for number, host in enumerate(hosts):
        flags = {"nnodes": str(len(hosts)), "nproc-per-node": str(host.ranks), **job.torchrun_flags}
        if flags.get("rdzv-backend", "static") == "static":
            flags |= {"node-rank": str(number), "master-addr": master, "master-port": STORE_PORT}
        else:
            flags |= {"rdzv-endpoint": f"{master}:{STORE_PORT}", "rdzv-conf": f"is_host={int(not number)}"}
        flags = {name: value.replace("{address}", host.address(MANAGEMENT)) for name, value in flags.items()}
        nodes[host.name] = vars(
            Node(script=script, flags=flags, env_by_rank=by_rank, warm=warm, quick_exit=True)
        )
        first = sum(earlier.ranks for earlier in hosts[:number])
        own_gpus = (
            {"CUDA_VISIBLE_DEVICES": ",".join(_gpus()[first : first + host.ranks])} if mode == "gpu" else {}
        )
        described.append(asdict(host) | {"env": {**own_gpus, **host.env}})
    env |= {} if mode == "cpu" else _NO_RDMA
    yield "hanglab_launchers.hosts.agents:run_agents", {"hosts": described, "nodes": nodes}, env


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",") if visible else [str(index) for index in range(devices.usable_gpus())]


@contextmanager
def _ray_task(
    job: Job, placement: Placement, mode: str, script: list[str], warm: bool, on_starting: Starting
) -> Iterator[Task]:
    settings = _device_settings(mode)
    if mode != "cpu" and not placement.ray_address:
        settings |= _NO_RDMA
    for_actors: dict[str, str | None] = {"CUDA_VISIBLE_DEVICES": None, **settings}
    if mode == "shared-gpu":
        for_actors["NCCL_HOSTID"] = f"hanglab-{actors.UNIQUE}"
    task = "hanglab_launchers.ray_cluster.driver:run_driver"
    parameters: dict[str, Any] = {"script": script, "device_env": for_actors, "host_pid": None}
    if address := placement.ray_address:
        env = {**_users_token(), **os.environ, **settings, **job.env, "RAY_ADDRESS": address}
        yield task, parameters | {"peer": address}, env
        return
    env = environment_without_ray_settings(_without_network_settings(os.environ))
    with _cluster(placement, env, warm, on_starting) as head:
        parameters |= {"peer": head["env"]["RAY_ADDRESS"], "host_pid": placement.virtual and head["pid"]}
        yield task, parameters, {**env, **settings, **job.env, **head["env"]}


def _users_token() -> dict[str, str]:
    """The driver gets a scratch HOME, where Ray would not find it."""
    token = Path.home() / ".ray" / "auth_token"
    return {"RAY_AUTH_TOKEN_PATH": str(token)} if token.is_file() else {}


@contextmanager
def _cluster(
    placement: Placement, env: dict[str, str], warm: bool, on_starting: Starting
) -> Iterator[dict[str, Any]]:
    global _shared

    def start() -> Cluster:
        cluster = Cluster(placement.hosts, env, virtual=placement.virtual, warm=warm)
        cluster.wait_until_up(on_starting)
        return cluster

    if placement.own_cluster:
        cluster = start()
        try:
            yield _head_of(cluster)
        finally:
            cluster.stop()
        return
    with _lock:
        recipe = (placement.hosts, placement.virtual, warm)
        if _shared and (_shared[0] != recipe or not _shared[1].head()):
            _shared[1].stop()
            _shared = None
        _shared = _shared or (recipe, start())
        head = _head_of(_shared[1])
    yield head


def _head_of(cluster: Cluster) -> dict[str, Any]:
    if head := cluster.head():
        return head
    raise HanglabError(
        "The Ray cluster ended as soon as it had started. Check free memory, and run it again."
    )
