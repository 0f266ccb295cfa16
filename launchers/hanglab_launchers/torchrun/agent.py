"""The real torchrun agent, with its store bound to loopback when the job has one node."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hanglab_launchers import probe, process
from hanglab_launchers.torchrun.store import LOOPBACK, loopback_store

_LOG_FLAGS = ("log-dir", "redirects", "tee")


def logs_to_files(flags: Mapping[str, str]) -> bool:
    return any(name in flags or f"PET_{name.replace('-', '_').upper()}" in os.environ for name in _LOG_FLAGS)


def is_single_node(flags: Mapping[str, str]) -> bool:
    return flags.get("nnodes", "1") in ("1", "1:1")


def run_agent(flags: Mapping[str, str], switches: Sequence[str], script: Sequence[str], address: Path) -> int:
    """`script` is what follows `python -u`, and `address` is where the node listens."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    probe.install()
    if not logs_to_files(flags):
        flags = {**flags, "log-dir": str(address.with_suffix(".logs"))}
    store = None
    # With this variable, jobs that restart get a fresh store each time. Ours would keep their old keys.
    shares_store = os.environ.get("TORCH_DISABLE_SHARE_RDZV_TCP_STORE") != "1"
    if is_single_node(flags) and (shares_store or flags.get("rdzv-backend", "static") == "static"):
        try:
            store = loopback_store(int(flags.get("master-port", 0)))
        except OSError as error:
            print(f"OSError: {error}", file=sys.stderr)
            return 1
        meeting = {"master-addr": LOOPBACK, "master-port": str(store.port)}
        flags = {**flags, **meeting, "rdzv-backend": "static", "rdzv-endpoint": ""}

    options = [*(f"--{name}={value}" for name, value in flags.items()), *(f"--{name}" for name in switches)]
    try:
        if "run-path" in switches:  # torchrun then calls a function, and starts no program
            run.main([*options, "--", *script])
        else:
            worker = script if "no-python" in switches else ["-u", *script]
            run.main([*options, "--no-python", "--", *_shim(address), *worker])
    except ChildFailedError as failure:
        print(failure, file=sys.stderr)
        return 1
    del store
    return 0


def _shim(address: Path) -> list[str]:
    # The code is attached to -c so that the script is the first bare argument: torchrun reports that one.
    code = (
        f"-cimport sys; sys.path.append({os.path.dirname(process.__file__)!r}); "
        f"import shim; shim.main({str(address)!r})"
    )
    return [sys.executable, "-I", "-S", code]
