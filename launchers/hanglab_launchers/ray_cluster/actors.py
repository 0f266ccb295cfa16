"""Makes a driver's actors record into its run folder, whichever cluster they run on.

The means travels inside the actor's class. It must not be a runtime_env, or an environment variable of the
cluster's: which variables reach an actor is the very thing under study.
"""

import inspect
import ipaddress
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from hanglab_launchers import probe
from hanglab_launchers.probe import current, layout
from hanglab_launchers.probe.imports import after_import
from hanglab_launchers.torchrun.store import LOOPBACK, loopback_store

# Stands for a value that is different in each actor.
UNIQUE = "{actor}"


def observe(actor_class: type, node_folder: str, device_env: Mapping[str, str | None]) -> None:
    """Runs in the driver. `device_env` sets, or with None removes, the variables of the device mode."""
    for name, method in list(vars(actor_class).items()):
        if inspect.isfunction(method) and not inspect.iscoroutinefunction(method):
            setattr(actor_class, name, _observed(method, node_folder, dict(device_env)))


def _observed(method: Callable[..., Any], folder: str, env: dict[str, str | None]) -> Callable[..., Any]:
    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return run_method(folder, env, method, args, kwargs)

    return call


def run_method(
    folder: str, env: Mapping[str, str | None], method: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    if os.environ.get(layout.FOLDER_VARIABLE) != folder:
        _start_recording(folder, env)
    try:
        return method(*args, **kwargs)
    except Exception as error:
        # Ray catches it and sends it to the driver, so sys.excepthook never sees it.
        if current.recorder and not _called_by_own_method():
            current.recorder.raised(error)
            sys.stderr.writelines(traceback.format_exception_only(error))
        raise


def _called_by_own_method() -> bool:
    """That method may yet handle the error."""
    return sum(info.frame.f_code is run_method.__code__ for info in inspect.stack(context=0)) > 1


def _start_recording(folder: str, env: Mapping[str, str | None]) -> None:
    host = os.uname().nodename
    if not os.path.isdir(folder):
        raise RuntimeError(
            f"hanglab: {host} can't see the run folder {folder}. "
            "Set HANGLAB_RUNS to a folder that every node of the cluster shares."
        )
    actor = f"{host}-{os.getpid()}"
    os.environ.update({layout.FOLDER_VARIABLE: folder, layout.OUTPUT_VARIABLE: actor})
    for name, value in env.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value.replace(UNIQUE, actor)
    for number, stream in enumerate(("stdout", "stderr"), start=1):
        getattr(sys, stream).flush()
        with open(os.path.join(folder, layout.OUTPUT, f"{actor}.{stream}"), "ab") as output:
            os.dup2(output.fileno(), number)
        setattr(sys, stream, open(number, "w", buffering=1, closefd=False))  # noqa: SIM115 (it stays open)
    probe.install()
    after_import("torch.distributed.rendezvous", _keep_stores_on_loopback)


def _keep_stores_on_loopback(rendezvous: Any) -> None:
    """Where the actors meet at a loopback address, rank 0's store must not be open to the network."""
    create = rendezvous._create_c10d_store

    @wraps(create)
    def create_store(hostname: str, port: int, rank: int, *args: Any, **kwargs: Any) -> Any:
        address, bound = LOOPBACK if hostname == "localhost" else hostname, None
        with suppress(ValueError, OSError):  # another name, or a port that is taken: torch deals with both
            if rank == 0 and ipaddress.IPv4Address(address).is_loopback:
                bound = loopback_store(port, address)
        store = create(hostname, port, rank, *args, **kwargs)
        del bound
        return store

    rendezvous._create_c10d_store = create_store
