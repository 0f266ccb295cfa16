"""Without the extra `course`, logs and saved runs are read, and other commands say what to install."""

import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.log_fixtures import FOLDER

CHECKOUT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
SCRIPT = CHECKOUT / "labs" / "01-rank-only-broadcast" / "fixed.py"


def closure(lines):
    names = set()
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            names |= {
                canonicalize_name(requirement.name),
                *closure(metadata.requires(requirement.name) or []),
            }
    return names


@pytest.fixture(scope="module")
def lightly(tmp_path_factory):
    """Runs Python code that can import only what `pip install .` brings."""
    base = {"hanglab", *closure(DEPENDENCIES)}
    owners = metadata.packages_distributions()
    absent = [name for name in owners if base.isdisjoint(map(canonicalize_name, owners[name]))]
    assert {"torch", "numpy", "ipywidgets"} <= set(absent)
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent!r}))\n"
    folder = tmp_path_factory.mktemp("light")

    def run(code, *arguments):
        command = [sys.executable, "-c", hide + code, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=folder)

    return run


def test_it_takes_under_100_mb():
    files = [file.locate() for name in closure(DEPENDENCIES) for file in metadata.files(name)]
    assert 1e6 < sum(file.stat().st_size for file in files if file.exists()) < 100e6


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["explain", "--html", "a.html", FOLDER / "duplicate_gpu.log"], 1, "duplicate-gpu"),
        (["show", "--html", "b.html", CHECKOUT / "tests/fixtures/run-format-1"], 1, "collective-mismatch"),
        (["watch", "--", "true"], 0, "No rank was observed"),
        (["list"], 0, "01-rank-only-broadcast"),
        (["start", "--copy-only"], 0, "Your labs are in"),
        (["start"], 2, "pip install '.[course]'"),
        (["run", SCRIPT], 2, "pip install '.[course]'"),
        (["run", "--tee=3", SCRIPT], 2, "pip install '.[course]'"),
        (["check", "1", SCRIPT], 2, "pip install '.[course]'"),
        (["verify", "1"], 2, "pip install '.[course]'"),
        (["verify", "1", "--notebooks", "out"], 2, "pip install '.[course]'"),
    ],
    ids=lambda value: (
        " ".join(word for word in value if isinstance(word, str)) if type(value) is list else ""
    ),
)
def test_a_command_works_or_says_what_to_install(lightly, arguments, status, says):
    done = lightly("from hanglab.cli.app import main; main()", *arguments)
    assert done.returncode == status, done.stderr
    assert says in " ".join((done.stdout + done.stderr).split())
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("call", ["lab(1)", "mystery(1)", "explain()", "classroom('.')"])
def test_a_function_says_what_to_install(lightly, call):
    last_line = lightly(f"import hanglab; hanglab.{call}").stderr.splitlines()[-1]
    assert "HanglabError" in last_line
    assert "pip install '.[course]'" in last_line
