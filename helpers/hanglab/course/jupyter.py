"""Starts JupyterLab on a learner's folder."""

import os
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn

INDEX = "index.ipynb"
CONFIG = Path(__file__).with_name("jupyter_config")
LARGEST_UPLOAD = 200 * 2**20
UPLOAD_VARIABLE = "HANGLAB_LARGEST_UPLOAD"  # tells the kernels what their server accepts
SETTINGS = (
    "--ServerApp.ip=127.0.0.1",
    # Containers and GPU rentals often have no other user. The token still guards the server.
    "--ServerApp.allow_root=True",
    # A kernel's output is otherwise open to every user of the machine.
    "--MappingKernelManager.transport_encryption=auto",
    # Each of these three would contact an outside address.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    # The search for language servers takes seconds and the labs use none.
    "--LanguageServerManager.autodetect=False",
    "--ServerApp.contents_manager_class=hanglab.course.notebook_files.NotebookFiles",
    "--LabApp.custom_css=True",
    f"--LabApp.default_url=/lab/tree/{INDEX}",
)


def path_with_own_programs() -> str:
    """PATH as activating this environment would leave it, so that a cell finds its torchrun."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


def open_jupyterlab(root: Path, *, browser: bool, port: int | None) -> NoReturn:
    """Become JupyterLab, so that Ctrl-C and other signals reach it directly."""
    command = [sys.executable, "-m", "jupyterlab", *SETTINGS]
    # The server drops its connection, without a word, on a larger message. Its own limit is 10 MB.
    web = {
        "websocket_max_message_size": LARGEST_UPLOAD + 2**20,
        "static_custom_path": [str(CONFIG / "custom")],
    }
    command.append(f"--ServerApp.tornado_settings={web!r}")
    if not browser:
        command.append("--no-browser")
    if port is not None:
        # Whoever names a port is forwarding it, and would not find the server on the next one.
        command += [f"--ServerApp.port={port}", "--ServerApp.port_retries=0"]
    environment = os.environ | {
        # A "python3" kernel registered by another environment must not hide this one's.
        "JUPYTER_PATH": _put_first(Path(sys.prefix, "share", "jupyter"), "JUPYTER_PATH"),
        # Stops the page from offering the news that is turned off above. No flag does that.
        "JUPYTER_CONFIG_PATH": _put_first(CONFIG, "JUPYTER_CONFIG_PATH"),
        UPLOAD_VARIABLE: str(LARGEST_UPLOAD),
        "PATH": path_with_own_programs(),
    }
    root = root.resolve()
    command.append(f"--ServerApp.root_dir={root}")
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)


def _put_first(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
