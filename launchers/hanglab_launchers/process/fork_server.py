"""Answers the shims that a launcher starts, and forks their workers from a process with torch imported.

A forked worker gets its shim's arguments and environment and no others. So it inherits exactly what it
would have inherited, only seconds sooner.
"""

import marshal
import os
import select
import signal
import socket
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from hanglab_launchers.process import forked
from hanglab_launchers.process.keeper import fork

HANDSHAKE_LIMIT = 60.0

# Given a shim's pid, arguments and environment. Returns changes to that environment, and the descriptors
# for the worker's stdout and stderr, or none.
Prepare = Callable[[int, list[str], dict[str, str]], tuple[dict[str, str], list[int]]]


class ForkServer:
    def __init__(
        self,
        address: Path,
        prepare: Prepare,
        *,
        warm: bool,
        quick_exit: bool = True,
        in_child: Callable[[list[int]], None] = lambda pipes: None,
    ) -> None:
        """Unless `warm`, each shim is only handed what `prepare` returns, and becomes the worker itself."""
        self.forks = warm and forked.can_fork()
        self._prepare, self._in_child, self._quick_exit = prepare, in_child, quick_exit
        self._listener = socket.create_server(str(address), family=socket.AF_UNIX, backlog=1024)
        self._shims: dict[int, socket.socket] = {}  # by the forked worker's pid

    def serve(self, seconds: float, others: Iterable[int] = ()) -> list[int]:
        """Handle what arrives within `seconds`. Returns those of the `others` that can be read."""
        shims = {shim.fileno(): pid for pid, shim in self._shims.items() if shim.fileno() >= 0}
        others = list(others)
        ready = select.select([self._listener.fileno(), *shims, *others], [], [], seconds)[0]
        for descriptor in shims.keys() & ready:
            # A shim says nothing after the handshake, so it was killed. Its worker shares its fate.
            os.kill(shims[descriptor], signal.SIGKILL)
            self._shims[shims[descriptor]].close()
        if self._listener.fileno() in ready:
            self._answer(self._listener.accept()[0])
        for pid in list(self._shims):
            if (status := status_of(pid)) is not None:
                with self._shims.pop(pid) as shim, suppress(OSError):
                    shim.sendall(str(status).encode())
        return [descriptor for descriptor in others if descriptor in ready]

    def close(self) -> None:
        for connection in (self._listener, *self._shims.values()):
            connection.close()

    def _answer(self, shim: socket.socket) -> None:
        def worker() -> int:
            shim.close()
            self.close()
            self._in_child(pipes)
            return forked.run(arguments, environment | changes, quick_exit=self._quick_exit)

        shim.settimeout(HANDSHAKE_LIMIT)
        pipes: list[int] = []
        # A launcher kills the shims that are still starting when another worker fails.
        with suppress(OSError, EOFError):
            with shim.makefile("rb") as request:
                shim_pid, arguments, environment = marshal.load(request)
            changes, pipes = self._prepare(shim_pid, arguments, environment)
            if self.forks:
                self._shims[pid := fork(worker)] = shim
                shim.sendall(marshal.dumps((pid, {})))
                shim.recv(16)
            else:
                socket.send_fds(shim, [marshal.dumps((0, changes))], pipes)
        for pipe in pipes:
            os.close(pipe)
        if shim not in self._shims.values():
            shim.close()


def status_of(pid: int) -> int | None:
    """A child's exit status, negative for a signal; None while it runs."""
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
