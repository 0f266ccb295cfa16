"""A lab as its lab.toml describes it. docs/writing-a-lab.md is the reference for the format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hanglab.course import teaching
from hanglab.course.expectations import Expectation, read_expectation
from hanglab.course.lab_hosts import JOB_KEYS, LAB_KEYS, Hosts, read_job_hosts, read_lab_hosts
from hanglab.course.table import Table
from hanglab.model.errors import HanglabError, suggestion

FORMAT = 1
SPEC_FILE = "lab.toml"
EXERCISE_FILE = "exercise.py"
SOLUTION_FILE = "solution.py"
GRADER_FILE = "grader.py"
HINTS = 3
DEFAULT_TIMEOUT = 90.0
ROLES = ("bug", "fix", "non-fix", "demo")
# For each device mode, the tables under `expect` that speak for it, best first.
EXPECTATION_ORDER = {
    "cpu": ("cpu", "any"),
    "gpu": ("gpu", "any"),
    "shared-gpu": ("shared-gpu", "gpu", "any"),
}
LAUNCH_KEYS = ("ranks", "env", "timeout", "cold", "needs", "gloo_only", *JOB_KEYS)


@dataclass(frozen=True, kw_only=True)
class Launch:
    """How a variant or the exercise is started."""

    ranks: int
    env: Mapping[str, str]
    timeout: float
    cold: bool  # never forked from the warm server
    needs: tuple[str, ...]  # Python modules or programs, the lab's own included
    gloo_only: str | None  # why it can't run on NCCL
    hosts: Hosts | None = None


@dataclass(frozen=True, kw_only=True)
class Variant:
    name: str
    script: Path
    args: tuple[str, ...]
    label: str
    role: str  # one of ROLES
    launch: Launch
    expect: Mapping[str, Expectation]  # by device mode; "cpu" alone if the variant is gloo-only

    def limit(self, asked: float | None) -> float | None:
        """A job that is meant to run out of time keeps its own limit, whatever is asked for."""
        return None if self.expect["cpu"].outcomes == ("timeout",) else asked


@dataclass(frozen=True, kw_only=True)
class Exercise:
    function: str
    checksum: str | None  # of exercise.py as handed out
    trials: int
    tolerance: float
    init: bool  # whether the grader joins the process group before it calls the function
    launch: Launch


@dataclass(frozen=True, kw_only=True)
class LabSpec:
    folder: Path
    slug: str
    number: str  # as the folder spells it, such as "01"; empty if it has none
    title: str
    minutes: int
    track: str
    symptoms: tuple[str, ...]
    ranks: int
    playground_ranks: tuple[int, ...]
    needs: tuple[str, ...]
    hints: tuple[str, ...]
    sources: tuple[teaching.Source, ...]
    prediction: teaching.Prediction
    instructor: teaching.InstructorNotes
    variants: Mapping[str, Variant]
    exercise: Exercise

    def variant(self, name: str) -> Variant:
        if name not in self.variants:
            raise HanglabError(f"{self.slug} has no variant '{name}'. {suggestion(str(name), self.variants)}")
        return self.variants[name]


def split_name(folder_name: str) -> tuple[str, str]:
    """A folder's number and slug."""
    numbered = re.fullmatch(r"([0-9]+)-(.+)", folder_name)
    return (numbered[1], numbered[2]) if numbered else ("", folder_name)


def load_spec(folder: Path) -> LabSpec:
    folder = folder.resolve()
    table = Table.read(folder / SPEC_FILE)
    if table.need("format", int) != FORMAT:
        table.refuse("format", f"must be {FORMAT} for this version of hanglab. A newer lab needs an upgrade.")
    table.allow(
        *("format", "title", "minutes", "track", "symptoms", "ranks", "playground_ranks", "needs", "timeout"),
        *("hints", "sources", "prediction", "instructor", "variants", "exercise", *LAB_KEYS),
    )
    defaults = Launch(
        ranks=table.positive("ranks", int),
        env={},
        timeout=table.positive("timeout", float, DEFAULT_TIMEOUT),
        cold=False,
        needs=table.many("needs", str),
        gloo_only=None,
        hosts=read_lab_hosts(table),
    )
    if defaults.hosts and not defaults.hosts.ray and defaults.hosts.ranks != defaults.ranks:
        table.refuse("ranks", f"must be {defaults.hosts.ranks}, the sum of the hosts' ranks.")
    hints = table.many("hints", str)
    if len(hints) != HINTS:
        table.refuse(
            "hints", f"must hold {HINTS} hints, from a nudge to nearly the answer, not {len(hints)}."
        )
    playground_ranks = table.many("playground_ranks", int) or (defaults.ranks,)
    if min(playground_ranks) < 1 or defaults.ranks not in playground_ranks:
        table.refuse("playground_ranks", f"must be rank counts of 1 or more, and include {defaults.ranks}.")
    variants = table.table("variants")
    if not variants.names():
        table.refuse("variants", "is missing. Add a table such as [variants.broken].")
    number, slug = split_name(folder.name)
    return LabSpec(
        folder=folder,
        slug=slug,
        number=number,
        title=table.need("title", str),
        minutes=table.positive("minutes", int),
        track=table.need("track", str),
        symptoms=table.many("symptoms", str),
        ranks=defaults.ranks,
        playground_ranks=playground_ranks,
        needs=defaults.needs,
        hints=hints,
        sources=tuple(map(teaching.read_source, table.tables("sources"))),
        prediction=teaching.read_prediction(table.table("prediction")),
        instructor=teaching.read_instructor_notes(table.table("instructor")),
        variants={name: _read_variant(name, variants.table(name), defaults) for name in variants.names()},
        exercise=_read_exercise(table.table("exercise"), defaults),
    )


def _read_launch(table: Table, defaults: Launch) -> Launch:
    hosts = read_job_hosts(table, defaults.hosts)
    return Launch(
        ranks=hosts.ranks if hosts and not hosts.ray else table.positive("ranks", int, defaults.ranks),
        hosts=hosts,
        env=table.settings("env"),
        timeout=table.positive("timeout", float, defaults.timeout),
        cold=table.get("cold", bool, False),
        needs=defaults.needs + table.many("needs", str),
        gloo_only=table.get("gloo_only", str, "") or None,
    )


def _read_variant(name: str, table: Table, defaults: Launch) -> Variant:
    table.allow("script", "args", "label", "role", "expect", *LAUNCH_KEYS)
    role = table.need("role", str)
    table.among("role", ROLES)
    launch = _read_launch(table, defaults)
    return Variant(
        name=name,
        script=table.file.parent / table.get("script", str, f"{name.replace('-', '_')}.py"),
        args=table.many("args", str, allow_empty=True),
        label=table.need("label", str),
        role=role,
        launch=launch,
        expect=_read_expectations(table.table("expect"), role, launch),
    )


def _read_expectations(table: Table, role: str, launch: Launch) -> dict[str, Expectation]:
    table.allow("any", *EXPECTATION_ORDER, *(["loopback"] if launch.hosts else []))
    given = {key: read_expectation(table.table(key), role=role, ranks=launch.ranks) for key in table.names()}
    by_mode = {"loopback": given["loopback"]} if "loopback" in given else {}
    for mode in ["cpu"] if launch.gloo_only else EXPECTATION_ORDER:
        key = next((key for key in EXPECTATION_ORDER[mode] if key in given), None)
        if key is None:
            table.refuse(
                mode, "is missing. Add it, or expect.any for every mode, or mark the variant gloo_only."
            )
        by_mode[mode] = given[key]
    for key in given.keys() - {"any", *by_mode}:
        table.refuse(key, "would never be used, because the variant is gloo_only. Remove one of the two.")
    return by_mode


def _read_exercise(table: Table, defaults: Launch) -> Exercise:
    table.allow("function", "checksum", "trials", "tolerance", "init", *LAUNCH_KEYS)
    if not (function := table.need("function", str)).isidentifier():
        table.refuse("function", f"must be the bare name of a function in exercise.py, not {function!r}.")
    return Exercise(
        function=function,
        checksum=table.get("checksum", str, "") or None,
        trials=table.positive("trials", int, 3),
        tolerance=table.positive("tolerance", float, 1e-5),
        init=table.get("init", bool, True),
        launch=_read_launch(table, defaults),
    )
