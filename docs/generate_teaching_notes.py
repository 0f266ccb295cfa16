"""Writes docs/teaching-notes.md from the labs' lab.toml files. Run it with `make teaching-notes`."""

import re
from pathlib import Path

from hanglab.course.catalog import installed_labs
from hanglab.course.spec import LabSpec

PAGE = Path(__file__).with_name("teaching-notes.md")
INTRODUCTION = """\
# Notes for each lab

Timing, usual misconceptions, and questions with their answers. The minutes are estimates for a learner
working alone. [Teaching](teaching.md) has the agendas and the room set-up.

`make teaching-notes` writes this page from each lab's `lab.toml`, so make changes there.
"""


def page(specs: list[LabSpec]) -> str:
    rows = [
        f"| [{spec.folder.name}](#{spec.folder.name}) | {spec.track} | {spec.minutes} | {spec.ranks} |"
        for spec in specs
    ]
    total = f"| all {len(specs)} | | {sum(spec.minutes for spec in specs)} | |"
    table = "\n".join(["| Lab | Track | Minutes | Ranks |", "|---|---|--:|--:|", *rows, total])
    return "\n\n".join([INTRODUCTION.strip(), table, *map(section, specs)]) + "\n"


def section(spec: LabSpec) -> str:
    choices = [
        f"- ({letter}) {line(choice.text)}" + (" **Right.**" if choice.correct else "")
        for letter, choice in spec.prediction.by_letter.items()
    ]
    misconceptions = [f"- {line(text)}" for text in spec.instructor.misconceptions]
    questions = [f"- {line(one.ask)}\n  - {line(one.answer)}" for one in spec.instructor.questions]
    parts = [
        f"## {spec.folder.name}",
        f"[{line(spec.title)}](../labs/{spec.folder.name}/lab.ipynb), {spec.minutes} minutes.",
        f"**Prediction.** {line(spec.prediction.question)}",
        "\n".join(choices),
    ]
    for heading, items in (("Usual misconceptions", misconceptions), ("Ask the room", questions)):
        parts += [f"**{heading}**", "\n".join(items)] if items else []
    return "\n\n".join(parts)


def line(text: str) -> str:
    """lab.toml's text is plain but for `code`, so what Markdown would read as markup is escaped."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[*<\[\\]|\b_+|_+\b", lambda found: escaped(found[0]), one) for one in pieces[::2]]
    return "`".join(pieces)


def escaped(marks: str) -> str:
    return "".join(f"\\{mark}" for mark in marks)


if __name__ == "__main__":
    PAGE.write_text(page(installed_labs()), encoding="utf-8")
