"""Launches a job or a command, and hands it to the supervisor."""

import os
import shutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from hanglab.checks import check_job, check_timeout
from hanglab.job import Job
from hanglab.notices import say
from hanglab.placed_jobs import Starting, execute_placed
from hanglab.recording import Recording
from hanglab.result import Run
from hanglab.supervisor import Policy, Progress, Report, Supervisor
from hanglab_launchers import devices
from hanglab_launchers.agent import is_single_node, logs_to_files
from hanglab_launchers.errors import HanglabError
from hanglab_launchers.launch import Launch, Order, probed
from hanglab_launchers.torchrun import Node
from hanglab_launchers.warm import client, scripts

warm_up = client.warm_up
_STARTS_WORKERS = {"numa-binding", "logs-specs", "local-ranks-filter"}


def execute(
    job: Job,
    *,
    stop: threading.Event | None = None,
    on_progress: Progress | None = None,
    on_report: Report | None = None,
    on_long_wait: Callable[[str], None] | None = None,
    on_starting: Starting | None = None,
    passes_signals_on: bool = False,
) -> Run:
    check_job(job)
    if job.placement:
        policy = Policy(timeout=job.timeout, processes=job.nproc, stop=stop, on_progress=on_progress)
        return execute_placed(job, job.placement, policy, on_starting)
    flags = {**job.torchrun_flags, "nproc-per-node": str(job.nproc)}
    single = is_single_node(flags)
    world_size = job.nproc * int(flags.get("nnodes", "1").split(":")[-1])
    device = devices.choose(job.device, job.nproc, may_share_gpu=job.is_lab)
    script = [*(["-m"] if job.module else []), job.spelled or str(job.script), *job.args]
    env = devices.environment(device.mode, single_machine=single, hides_gpus=device.hides_gpus) | dict(
        job.env
    )
    obstacle = _obstacle_to_warm_start(job, env) if job.warm else None
    warm = job.warm and not obstacle
    notes = [device.note, obstacle and not job.is_lab and f"The job started cold, because {obstacle}."]
    header = {"command": script, "device": device.mode, "world_size": world_size}
    recording = Recording(job.folder, header | {"notes": list(filter(None, notes))})
    if device.note and not job.is_lab:
        say(device.note)  # now, and not after hours on the CPU
    node = Node(
        script=script,
        flags=flags,
        switches=job.torchrun_switches,
        env_by_rank=devices.environment_by_rank(device.mode, world_size),
        warm=warm,
        quick_exit=job.is_lab,
        echo=job.echo,
    )
    order = Order(
        task="hanglab_launchers.torchrun:run_node",
        parameters=vars(node),
        env=probed(env, recording.node),
        cwd=(job.cwd or Path()).absolute(),
        warm=warm,
        shares_stdio=job.echo,
        leaves_nothing=job.is_lab,
    )
    policy = Policy(
        timeout=job.timeout,
        stops_stuck_jobs=job.on_hang == "stop",
        may_restart=flags.get("max-restarts", "0") != "0",
        processes=job.nproc if single else world_size,
        stop=stop,
        on_progress=on_progress,
        passes_signals_on=passes_signals_on,
        on_report=on_report,
        on_long_wait=on_long_wait,
    )
    return Supervisor(Launch(order), recording, policy).run()


def _obstacle_to_warm_start(job: Job, env: dict[str, str]) -> str | None:
    if not client.can_serve(env) or "PYTHON_EXEC" in env:
        return "it sets a variable that Python or torch reads at start-up"
    if job.is_lab:
        return None
    if (
        job.torchrun_switches
        or logs_to_files(job.torchrun_flags)
        or _STARTS_WORKERS & job.torchrun_flags.keys()
    ):
        return "one of its torchrun flags changes how the workers start"
    if job.module:
        return "hanglab can't tell what a module does before it imports torch"
    script = (job.cwd or Path()) / job.script
    own_modules = [str(script.resolve().parent), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    return scripts.reason_to_start_cold(script, own_modules)


def watch(command: Sequence[str], folder: Path | None, policy: Policy) -> Run:
    """Run `command` with its terminal and environment as they are, apart from the probe."""
    check_timeout(policy.timeout)
    if not command:
        raise HanglabError("Give a command to watch, as in `hanglab watch -- python train.py`.")
    if shutil.which(command[0]) is None:
        hint = f"Use `python {command[0]}`." if command[0].endswith(".py") else "Check its name, and PATH."
        raise HanglabError(f"There is no program {command[0]} to run. {hint}")
    recording = Recording(folder, {"command": list(command)})
    order = Order(
        task="hanglab_launchers.command:run_command",
        parameters={"command": list(command)},
        env=probed(os.environ, recording.node),
        cwd=Path.cwd(),
        shares_stdio=True,
        attached=True,
        leaves_nothing=False,
        outlives_owner=not policy.stops_stuck_jobs,
    )
    return Supervisor(Launch(order), recording, policy).run()
