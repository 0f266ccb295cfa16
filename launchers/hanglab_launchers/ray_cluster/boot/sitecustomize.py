"""Runs first in every Python process of a Ray cluster that hanglab started."""

import os
import sys

# Ray gives a node 30 s to start, and a crowded machine can spend that on these programs' imports alone.
_HELPERS = (
    "/dashboard/dashboard.py",
    "/dashboard/agent.py",
    "/agent/main.py",
    "/monitor.py",
    "/log_monitor.py",
)
_WORKERS = ("/default_worker.py", "/setup_worker.py")

if __name__ == "sitecustomize":
    sys.path.append(os.path.normpath(os.path.join(__file__, *[os.pardir] * 4)))
    from hanglab_launchers.process import shim
    from hanglab_launchers.ray_cluster import confinement

    sys.path.pop()
    _forks = os.environ.get(confinement.FORKS_VARIABLE)
    if _forks and "/ray/" in sys.argv[0] and sys.argv[0].endswith(_HELPERS + _WORKERS):
        sys.argv[:0] = ["", "-u"]
        shim.main(_forks)  # never returns
    confinement.replace_address_lookup()
