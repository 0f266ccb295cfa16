"""`hanglab.run`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from hanglab.jobs.job import Job
from hanglab.jobs.results import Run
from hanglab.model.errors import HanglabError


def run(
    script: str | os.PathLike[str],
    nproc: int = 2,
    *,
    args: Sequence[object] = (),
    device: str = "auto",
    timeout: float | None = None,
    env: Mapping[str, object] | None = None,
    warm: bool = False,
) -> Run:
    """Run `script` under torchrun with `nproc` ranks, stop it if it hangs, and diagnose it.

    `device` is "auto", "cpu", "gpu" or "shared-gpu". `env` adds to the workers' environment. `warm` forks
    the workers from a process that has torch imported: quicker, but the ranks share one hash seed.
    Raises HanglabError if the job can't be started; a job that fails is a result, not an exception.
    """
    from hanglab.jobs.runner import execute

    if isinstance(args, str):
        raise HanglabError(f"args takes a list of arguments, such as {args.split()!r}.")
    job = Job(
        script=Path(script),
        args=[str(argument) for argument in args],
        nproc=nproc,
        device=device,
        timeout=timeout,
        env={name: str(value) for name, value in (env or {}).items()},
        warm=warm,
    )
    return execute(job)
