"""Makes a forked process behave like a fresh `python -u SCRIPT`."""

import atexit
import builtins
import ctypes
import gc
import io
import os
import runpy
import sys
import tempfile
import threading
import types
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader

from hanglab_launchers import probe


def can_fork() -> bool:
    """False if importing torch touched CUDA, which a forked child then can't use or hide."""
    import torch

    return not torch.cuda._is_in_bad_fork()


def run(arguments: Sequence[str], environment: Mapping[str, str], *, quick_exit: bool = True) -> int:
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    _reset_what_was_inherited()
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = main
    probe.install()
    status = _execute(arguments[1:], main)
    del main  # the script's objects must go when the interpreter lets go of them
    if not quick_exit:
        ctypes.pythonapi.Py_Exit(status)  # the interpreter's own clean-up, which never returns
    _finalize_quickly()
    return status


def _reset_what_was_inherited() -> None:
    import numpy
    import torch

    # Ranks that shared one random stream would agree by accident, and real bugs would vanish.
    torch.default_generator.seed()
    numpy.random.seed()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1))
    torch._C._distributed_c10d.set_debug_level_from_env()
    tempfile.tempdir = None


def _execute(arguments: Sequence[str], main: types.ModuleType) -> int:
    try:
        if arguments[0] == "-m":
            sys.argv = ["-m", *arguments[2:]]
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(arguments[1])  # type: ignore[attr-defined]
        else:
            sys.argv = list(arguments)
            path = os.path.join(os.getcwd(), arguments[0])
            sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
            loader = SourceFileLoader("__main__", path)
            vars(main).update(__file__=path, __cached__=None, __loader__=loader)
            exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        assert error.__traceback__
        error.__traceback__ = error.__traceback__.tb_next  # this function's frame
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


def _finalize_quickly() -> None:
    """What the labs rely on at exit. Tearing down torch's modules as well takes longer than a lab runs."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for file in gc.get_objects():  # only those made since the server froze its own
        if issubclass(type(file), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with suppress(OSError, ValueError):
                file.flush()
