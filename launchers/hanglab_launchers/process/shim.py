"""The small program that torchrun or Ray starts in place of each worker.

It asks the fork server for the worker's output pipes and environment. In a cold start it then replaces
itself with the worker. In a warm start the server forks the worker, and the shim stays behind to relay
signals and the exit status.

It runs under `python -I -S` and imports only built-in modules, to start in a few milliseconds.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _stat
import marshal
import os
import sys

RELAYED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


def main(address: str) -> None:
    arguments = sys.argv[1:]
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    server.sendall(marshal.dumps((os.getpid(), arguments, dict(os.environ))))
    reply, ancillary, _, _ = server.recvmsg(1 << 16, _socket.CMSG_SPACE(8))
    worker, changes = marshal.loads(reply)
    if not worker:
        for target, pipe in enumerate(memoryview(ancillary[0][2]).cast("i"), start=1):
            if _stat.S_ISFIFO(os.fstat(target).st_mode):  # if not, --redirects or --tee has sent it to a file
                os.dup2(pipe, target)
            os.close(pipe)
        if arguments[0] == "-u":  # if not, --no-python was given
            arguments.insert(0, os.environ.get("PYTHON_EXEC", sys.executable))
        for name in ("SIGPIPE", "SIGXFSZ"):  # Python ignores these, and exec would pass that on
            _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
        os.execvpe(arguments[0], arguments, {**os.environ, **changes})

    def relay(number: int, frame: object) -> None:
        try:  # noqa: SIM105 (contextlib is not built in)
            os.killpg(worker, number)
        except ProcessLookupError:
            pass

    for name in RELAYED:
        _signal.signal(getattr(_signal, name), relay)
    server.sendall(b"ready")
    status = int(server.recv(32) or -_signal.SIGKILL)
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
