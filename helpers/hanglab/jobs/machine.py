"""What this machine can run, found by trying where that is cheap."""

import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata

from hanglab.jobs import devices, runner
from hanglab.jobs.placement import obstacle_to_virtual_hosts
from hanglab.model.errors import HanglabError, install_hint
from hanglab_launchers.probe import record_files, support

_VERSIONS = "import platform, torch; print(platform.python_version(), torch.__version__)"


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    remedy: str = ""
    required: bool = False


def check_machine(python: str | None = None) -> list[Check]:
    """`python` is the interpreter of the jobs to be watched; by default the one on PATH."""
    if python and not shutil.which(python):
        raise HanglabError(f"There is no program {python}. Give --python the job's Python interpreter.")
    torch = _packages("torch", ["torch"], "`hanglab run` and the labs")
    return [
        Check("python", True, f"{platform.python_version()} on {platform.system()}, {os.cpu_count()} cores"),
        torch,
        _observable(python or shutil.which("python") or sys.executable, is_chosen=bool(python)),
        _run_folders(),
        *([_gloo(), *_gpus()] if torch.ok else []),
        _packages("notebooks", ["jupyterlab", "ipywidgets", "matplotlib", "papermill"], "the lessons"),
        _virtual_hosts(),
        _packages("ray", ["ray"], "lab 4", extra="ray"),
    ]


def _packages(name: str, packages: list[str], use: str, extra: str = "course") -> Check:
    try:
        versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    except metadata.PackageNotFoundError as missing:
        detail = f"{missing.name} is not installed, and is needed for {use}."
        return Check(name, False, detail, install_hint(extra))
    return Check(name, True, versions)


def _observable(python: str, *, is_chosen: bool) -> Check:
    name = "observing jobs"
    try:
        answer = subprocess.run(
            [python, "-c", _VERSIONS], capture_output=True, text=True, timeout=devices.CHECK_LIMIT, check=True
        )
        python_version, torch_version = answer.stdout.split()[-2:]
        obstacle = support.obstacle(python_version, torch_version)
    except (OSError, ValueError, subprocess.SubprocessError):
        if not is_chosen and python != sys.executable:
            return _observable(sys.executable, is_chosen=False)
        return Check(name, False, f"{python} can't import torch.", "Name the job's Python with --python.")
    if obstacle:
        remedy = (
            "Such a job runs untouched, and its outcome is never ok. Upgrade it, or use `hanglab explain`."
        )
        return Check(name, False, f"{python}: {obstacle}", remedy)
    return Check(name, True, f"{python} has Python {python_version} and torch {torch_version}.")


def _run_folders() -> Check:
    home = record_files.runs_home()
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Check("run folders", True, str(home), required=True)
    return Check(
        "run folders", False, f"{home} can't be written.", "Set HANGLAB_RUNS to another folder.", True
    )


def _virtual_hosts() -> Check:
    if missing := obstacle_to_virtual_hosts():
        detail = f"Not available: {missing.reason}. Labs 4 and 5 run in their loopback form."
        return Check("virtual hosts", False, detail, missing.remedy)
    return Check("virtual hosts", True, "Two hosts were made from namespaces, for labs 4 and 5.")


def _gloo() -> Check:
    try:
        failure = runner.self_test("cpu")
    except HanglabError as error:
        failure = str(error)
    detail = f"A two-rank gloo job failed: {failure}." if failure else "A two-rank gloo job passed."
    remedy = "Check that `python -c 'import torch'` works, and that GLOO_SOCKET_IFNAME is unset or right."
    return Check("--device cpu", not failure, detail, remedy if failure else "", required=True)


def _gpus() -> list[Check]:
    gpus = devices.usable_gpus()
    if not gpus:
        if not devices.has_driver():
            detail, remedy = "No NVIDIA driver was found.", "Every lab runs on gloo without one."
        elif os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            detail, remedy = "CUDA_VISIBLE_DEVICES hides every GPU.", "Unset it."
        else:
            detail, remedy = (
                "torch sees no GPU, or has no NCCL.",
                "Install a CUDA build that suits the driver.",
            )
        return [Check("--device gpu, shared-gpu", False, detail, remedy)]
    several = _nccl("gpu", f"up to {gpus} ranks") if gpus > 1 else None
    return [
        several or Check("--device gpu", False, "There is one GPU.", "Labs use shared-gpu instead."),
        _nccl("shared-gpu", "all ranks on one GPU"),
    ]


def _nccl(mode: str, capacity: str) -> Check:
    if failure := runner.self_test(mode):
        remedy = "Rerun a job with NCCL_DEBUG=INFO and pass its output to `hanglab explain`."
        return Check(f"--device {mode}", False, f"A two-rank NCCL job failed: {failure}.", remedy)
    return Check(f"--device {mode}", True, f"A two-rank NCCL job passed; {capacity}.")
