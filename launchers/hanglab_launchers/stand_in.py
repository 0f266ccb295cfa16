"""The program that torchrun starts for each worker.

It fetches the worker's output pipes and environment from the node. Cold, it then becomes the worker.
Warm, the node forks the worker, and this process relays signals and the exit status for it.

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
    node = _socket.socket(_socket.AF_UNIX)
    node.connect(address)
    node.sendall(marshal.dumps((os.getpid(), arguments, dict(os.environ))))
    reply, ancillary, _, _ = node.recvmsg(1 << 16, _socket.CMSG_SPACE(8))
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
    node.sendall(b"ready")
    status = int(node.recv(32) or -_signal.SIGKILL)
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
