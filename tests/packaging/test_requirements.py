"""pyproject.toml, constraints.txt and environment.yml describe one environment."""

import re
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
PINS = [line for line in (CHECKOUT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
CONDA_NAMES = {"torch": "pytorch", "matplotlib": "matplotlib-base", "nbconvert": "nbconvert-core"}


def test_pins_are_plain_versions_that_any_index_can_serve():
    assert [pin for pin in PINS if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []


def test_every_requirement_has_a_pin_within_its_range():
    pinned = {canonicalize_name(name): version for name, _, version in (pin.partition("==") for pin in PINS)}
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    extras = [line for line in extras if not line.startswith("hanglab[")]
    for requirement in map(Requirement, PROJECT["dependencies"] + extras):
        assert pinned[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_conda_installs_the_same_ranges():
    lines = yaml.safe_load((CHECKOUT / "environment.yml").read_text())["dependencies"]
    conda = {
        one.name: one.specifier for one in (Requirement(line) for line in lines if isinstance(line, str))
    }
    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["course"]):
        assert conda.get(CONDA_NAMES.get(requirement.name, requirement.name)) == requirement.specifier, (
            requirement
        )
