"""Turns a seed into a case: a script, its data, and the truth about them."""

import json
import re
import textwrap
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hanglab.course.mystery.data import Dice, Plan, draw_plan, make_job
from hanglab.course.mystery.faults import FAULTS, NO_FAULT
from hanglab.model.errors import HanglabError

SCRIPT_FILE = "train.py"
DATA_FILE = "data.json"
SLUG_PREFIX = "mystery-"
EVERY_RANK, NO_RANK = "all", "none"

Way = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True, repr=False)
class Case:
    seed: str
    cause: str
    rank: str  # a number, EVERY_RANK or NO_RANK
    step: int | None
    plan: Plan
    script: str
    repaired: str
    data: str

    @property
    def slug(self) -> str:
        """Its name in a progress file."""
        return SLUG_PREFIX + self.seed

    @property
    def files(self) -> dict[str, bytes]:
        return {SCRIPT_FILE: self.script.encode(), DATA_FILE: self.data.encode()}

    @property
    def story(self) -> str:
        return FAULTS[self.cause].story.format(rank=self.rank, step=self.step)


def draw_case(seed: int | str) -> Case:
    dice = Dice(_spelling(seed))
    series = _series(dice.seed)
    # The faults that are new in a series come up three times as often in it.
    causes = [name for name, fault in FAULTS.items() if fault.series <= series]
    cause = dice.pick(causes + 2 * [name for name in causes if FAULTS[name].series == series > 1], "cause")
    plan, trigger = draw_plan(dice), FAULTS[cause].trigger or ""
    correct, planted = {}, {}
    for name, every in passages().items():
        ways = [way for way in every if way.get("series", 1) <= series]
        correct[name] = dice.pick([way for way in ways if "fault" not in way], f"passage/{name}")
        if faulty := [way for way in ways if way.get("fault") == cause]:
            planted[name] = dice.pick(faulty, "fault")
    return Case(
        seed=dice.seed,
        cause=cause,
        rank=NO_RANK if cause == NO_FAULT else str(plan.ranks.get(trigger, EVERY_RANK)),
        step=plan.steps.get(trigger),
        plan=plan,
        script=_script(correct | planted),
        repaired=_script(correct),
        data=json.dumps(make_job(dice, plan), indent=1) + "\n",
    )


def case_called(slug: str) -> Case | None:
    seed = slug.removeprefix(SLUG_PREFIX)
    return draw_case(seed) if slug.startswith(SLUG_PREFIX) and _is_name(seed) else None


@cache
def passages() -> dict[str, list[Way]]:
    return tomllib.loads(Path(__file__).with_name("passages.toml").read_text(encoding="utf-8"))


def _spelling(seed: object) -> str:
    """It names a folder, and is read out to a class: 7 is "7", and capitals don't count."""
    if isinstance(seed, bool) or not isinstance(seed, int | str) or not _is_name(str(seed)):
        raise HanglabError(
            f"{seed!r} can't be a seed. Give a whole number, or a word of up to 40 letters, digits and "
            'hyphens, such as 7 or "monday". A plus at the end, as in "7+", draws from more faults.'
        )
    return str(seed).lower()


def _series(seed: str) -> int:
    return 1 + seed.count("+")


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9-]{1,40}\+?", text))


def _script(chosen: Mapping[str, Way]) -> str:
    template = Path(__file__).with_name(f"{SCRIPT_FILE}.in").read_text(encoding="utf-8")
    return re.sub(
        r"( *)<<(\w+)(?:\.(\w+))?>>",
        lambda gap: textwrap.indent(chosen[gap[2]][gap[3] or "code"], gap[1]),
        template,
    )
