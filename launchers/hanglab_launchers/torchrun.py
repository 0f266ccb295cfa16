"""One node of a torchrun job: runs the agent, hands each worker its pipes, and saves the output."""

import marshal
import os
import select
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hanglab_launchers import run_folder, signals
from hanglab_launchers.agent import run_agent
from hanglab_launchers.capture import Capture
from hanglab_launchers.keeper import fork
from hanglab_launchers.probe import layout
from hanglab_launchers.warm import worker

HANDSHAKE_LIMIT = 60.0
QUICK_POLL = 0.02
SLOW_POLL = 0.2


@dataclass(frozen=True, kw_only=True)
class Node:
    script: list[str]  # what follows `python -u`
    flags: dict[str, str]  # torchrun's, without the dashes
    switches: Sequence[str] = ()  # those of its flags that take no value
    env_by_rank: dict[str, dict[str, str]] = field(default_factory=dict)
    warm: bool = False  # fork workers from this process, which then has torch imported
    quick_exit: bool = False  # forked workers skip most of the interpreter's clean-up
    echo: bool = False


def run_node(parameters: dict[str, Any], scratch: Path) -> int:
    """A keeper's task; `parameters` are Node's fields. Returns torchrun's exit status."""
    return _NodeProcess(Node(**parameters), scratch).run()


class _NodeProcess:
    def __init__(self, node: Node, scratch: Path) -> None:
        self._node = node
        self._warm = node.warm and worker.can_fork()
        self._output = Path(os.environ[layout.FOLDER_VARIABLE], run_folder.OUTPUT)
        self._host = os.uname().nodename
        self._scratch = scratch
        # The agent acts on signals. This process must live on, to carry the ranks' last words.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals.PASSED_ON)
        self._address = scratch / f"node-{os.urandom(4).hex()}"
        self._listener = socket.create_server(str(self._address), family=socket.AF_UNIX, backlog=1024)
        self._captures: dict[int, Capture] = {}
        self._stand_ins: dict[socket.socket, int] = {}  # to the pid of the forked worker

    def run(self) -> int:
        pipes = self._capture(f"{run_folder.LAUNCHER}-{self._host}")

        def agent() -> int:
            self._become_child(pipes)
            return run_agent(self._node.flags, self._node.switches, self._node.script, self._address)

        agent_pid = fork(agent)
        signals.direct_to(agent_pid, self._scratch)
        _close(pipes)
        while (status := self._reap(agent_pid)) is None:
            self._serve()
        self._captures = {pipe: capture for pipe, capture in self._captures.items() if capture.drain()}
        if self._captures:
            fork(self._carry_late_output)
        return status if status >= 0 else 128 - status

    def _carry_late_output(self) -> int:
        """A process that the job left running, such as an uploader, would die of writing to a closed pipe."""
        self._listener.close()
        nowhere = os.open(os.devnull, os.O_RDWR)
        while self._captures:
            # Whoever reads our own output waits for its end, so we hold only what is still in use.
            for stream in {0, 1, 2} - {capture.echo_to for capture in self._captures.values()}:
                os.dup2(nowhere, stream)
            for ready in select.select(list(self._captures), [], [])[0]:
                if not self._captures[ready].pump():
                    self._captures.pop(ready).close()
        return 0

    def _serve(self) -> None:
        waiting: list[Any] = [self._listener, *self._stand_ins, *self._captures]
        # Only forked workers, and an agent that has closed its output, can end without waking us.
        poll = QUICK_POLL if self._warm or not self._captures else SLOW_POLL
        for ready in select.select(waiting, [], [], poll)[0]:
            if ready is self._listener:
                self._start_worker(self._listener.accept()[0])
            elif ready in self._stand_ins:
                # It says nothing after the handshake, so it was killed. The worker shares its fate.
                with suppress(ProcessLookupError):
                    os.kill(self._stand_ins.pop(ready), signal.SIGKILL)
                ready.close()
            elif not self._captures[ready].pump():
                self._captures.pop(ready).close()
        for capture in self._captures.values():
            capture.flush()

    def _reap(self, agent_pid: int) -> int | None:
        for stand_in, pid in list(self._stand_ins.items()):
            if (status := _status(pid)) is not None:
                with stand_in, suppress(OSError):
                    stand_in.sendall(str(status).encode())
                del self._stand_ins[stand_in]
        return _status(agent_pid)

    def _start_worker(self, stand_in: socket.socket) -> None:
        stand_in.settimeout(HANDSHAKE_LIMIT)
        # torchrun kills stand-ins that are still starting when another worker fails.
        with suppress(OSError, EOFError):
            with stand_in.makefile("rb") as request:
                pid, arguments, environment = marshal.load(request)
            name = f"rank{environment['RANK']}-{self._host}-{pid}"
            changes = {**self._node.env_by_rank.get(environment["RANK"], {}), layout.OUTPUT_VARIABLE: name}
            pipes = self._capture(name)

            def forked_worker() -> int:
                stand_in.close()
                self._become_child(pipes)
                variables = {**environment, **changes, layout.STAND_IN_VARIABLE: str(pid)}
                return worker.run(arguments, variables, quick_exit=self._node.quick_exit)

            try:
                if self._warm:
                    self._stand_ins[stand_in] = fork(forked_worker)
                    stand_in.sendall(marshal.dumps((self._stand_ins[stand_in], {})))
                    stand_in.recv(16)
                else:
                    socket.send_fds(stand_in, [marshal.dumps((0, changes))], pipes)
            finally:
                _close(pipes)
        if stand_in not in self._stand_ins:
            stand_in.close()

    def _capture(self, name: str) -> list[int]:
        """Returns the writing ends for stdout and stderr."""
        writers = []
        for stream, number in (("stdout", 1), ("stderr", 2)):
            reader, writer = os.pipe()
            path = self._output / f"{name}.{stream}"
            self._captures[reader] = Capture(reader, path, number if self._node.echo else None)
            writers.append(writer)
        return writers

    def _become_child(self, pipes: list[int]) -> None:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        for target, pipe in enumerate(pipes, start=1):
            os.dup2(pipe, target)
        _close([*pipes, *self._captures])
        for connection in (self._listener, *self._stand_ins):
            connection.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def _status(pid: int) -> int | None:
    ended, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
