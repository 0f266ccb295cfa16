"""Imports torch once, then forks a keeper for each job.

It runs whatever it is sent, so it has no address: its only connection is a socket inherited from the
process that started it. It exits when that closes, or when it has been idle for long.
"""

import gc
import importlib
import os
import select
import signal
import socket
import sys
from functools import partial

from hanglab_launchers.process import keeper

PRELOADED = (
    "numpy.random",
    "torch.distributed.run",
    "torch._dynamo",
    "torch.distributed.tensor",
    "torch.distributed.fsdp",
    "hanglab_launchers.torchrun.node",
    "hanglab_launchers.probe.groups",
    "hanglab_launchers.probe.sampler",
)


def main() -> None:
    owner, idle_limit = socket.socket(fileno=int(sys.argv[1])), float(sys.argv[2])
    # Asking the CUDA runtime about devices would make it unusable in forked children.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    for module in PRELOADED:
        if _closed(owner):
            os._exit(0)
        importlib.import_module(module)
        keeper.unregister_openmp()
    gc.freeze()  # keeps the children's collections short, and their pages shared
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    while True:
        if not select.select([owner], [], [], idle_limit)[0]:
            # From here the owner's sends fail, and it starts another server. One that got in first is served.
            owner.shutdown(socket.SHUT_RD)
        message, descriptors, _, _ = socket.recv_fds(owner, 1, 4)
        if not message:
            os._exit(0)
        keeper.fork(partial(_keep, owner, descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


def _closed(owner: socket.socket) -> bool:
    return bool(select.select([owner], [], [], 0)[0]) and not owner.recv(1, socket.MSG_PEEK)


def _keep(server_socket: socket.socket, descriptors: list[int]) -> int:
    server_socket.close()
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job_socket, *stdio = descriptors
    for target, descriptor in enumerate(stdio):
        os.dup2(descriptor, target)
        os.close(descriptor)
    return keeper.keep(socket.socket(fileno=job_socket))
