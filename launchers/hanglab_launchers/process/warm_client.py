"""This process's warm server, started on demand."""

import os
import socket
import subprocess
import threading
from collections.abc import Mapping

from hanglab_launchers.process.interpreter import call_main

IDLE_LIMIT = 30 * 60.0
# Python, the loader and torch read these once, at start-up, so a forked worker can't change them.
_READ_AT_START = (
    "PYTHON", "LD_", "LANG", "LC_", "TZ", "MALLOC_", "TORCH", "PYTORCH", "ATEN_", "TRITON_", "MKL_", "OMP_",
    "KMP_", "GOMP_", "OPENBLAS_", "DNNL_", "ONEDNN_", "NPY_", "NUMPY_",
)  # fmt: skip
# The exceptions are read when a group is made, or again by the worker.
_READ_LATER = ("TORCH_NCCL_", "TORCH_GLOO_", "TORCH_DISTRIBUTED_DEBUG", "OMP_NUM_THREADS")

_lock = threading.Lock()
_server: tuple[subprocess.Popen[bytes], socket.socket, dict[str, str]] | None = None


def can_serve(environment: Mapping[str, str]) -> bool:
    return _fixed_at_start(environment) == _fixed_at_start(os.environ)


def warm_up() -> None:
    with _lock:
        _connection()


def start_keeper(job_socket: socket.socket, *, shares_stdio: bool) -> None:
    descriptors = [job_socket.fileno(), *((0, 1, 2) if shares_stdio else ())]
    with _lock:
        try:
            socket.send_fds(_connection(), [b"j"], descriptors)
        except ConnectionError:  # it has just retired
            _dismiss()
            socket.send_fds(_connection(), [b"j"], descriptors)


def _fixed_at_start(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START) and not name.startswith(_READ_LATER)
    }


def _dismiss() -> None:
    global _server
    if _server:
        _server[1].close()
    _server = None


def _connection() -> socket.socket:
    global _server
    settings = _fixed_at_start(os.environ)
    if _server is None or _server[0].poll() is not None or _server[2] != settings:
        _dismiss()
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [*call_main("hanglab_launchers.process.warm_server"), str(theirs.fileno()), str(IDLE_LIMIT)],
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1", **os.environ, "PYTHONUNBUFFERED": "1"},
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        _server = (process, ours, settings)
    return _server[1]
