"""Loads the probe into every Python process that has this folder on PYTHONPATH, then steps aside."""

import atexit
import importlib
import importlib.util
import os
import sys


def _load_probe(folder: str) -> None:
    # By path, under a name of its own: this interpreter may not have hanglab, and sys.path must not grow.
    spec = importlib.util.spec_from_file_location("_hanglab_probe", os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    probe = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    probe.install()


def _note_failure(reason: str) -> None:
    """Without the probe's own modules. A program that never imported torch was no rank, and is no gap."""
    if "torch.distributed" in sys.modules:
        try:
            with open(os.path.join(os.environ["HANGLAB_NODE_FOLDER"], "gaps.txt"), "a") as gaps:
                gaps.write(reason + "\n")
        except (OSError, KeyError):
            pass


def _load_shadowed_sitecustomize() -> None:
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        try:
            importlib.import_module(__name__)
        finally:
            sys.modules.setdefault(__name__, this)
    else:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != _here]
    try:
        _load_probe(os.path.dirname(_here))
    except Exception as _error:
        _python = sys.version.split()[0]
        atexit.register(_note_failure, f"hanglab's probe did not load in Python {_python}: {_error!a}")
    _load_shadowed_sitecustomize()
