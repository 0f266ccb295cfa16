"""The class as a grid: a row for each learner, and a column for each lab or case that anyone has begun."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from hanglab.course.learner.states import State
from hanglab.course.widgets.cells import STATES
from hanglab.teaching.overview import Learner, Overview
from hanglab.views.console import cell
from hanglab.views.markup import Html, aside, join, table, tag


def grid_html(overview: Overview) -> Html | None:
    if not (slugs := _columns(overview)):
        return None
    head = (tag("th", _heading(overview, slug), title=overview.label(slug)) for slug in slugs)
    rows = (
        tag("tr", tag("th", learner.name), (_cell_html(overview, learner, slug) for slug in slugs))
        for learner in overview.learners
    )
    return join(
        table(tag("tr", tag("th", "Learner"), head), rows, "ruled grid"), aside(_key(overview, slugs))
    )


def print_grid(console: Console, overview: Overview) -> None:
    slugs, grid = _columns(overview), Table(box=None, pad_edge=False, padding=(0, 1, 0, 0))
    grid.add_column("Learner", overflow="fold")
    for slug in slugs:
        grid.add_column(cell(console, _heading(overview, slug)), overflow="fold", justify="center")
    for learner in overview.learners:
        looks = (STATES[_state(learner, slug)] for slug in slugs)
        marks: list[Text] = [cell(console, look.symbol, look.colour) for look in looks]
        grid.add_row(cell(console, learner.name), *marks)
    console.print(grid)
    console.print(cell(console, _key(overview, slugs), "dim"))


def _columns(overview: Overview) -> list[str]:
    return [summary.slug for summary in overview.summaries()]


def _heading(overview: Overview, slug: str) -> str:
    return overview.specs[slug].number if slug in overview.specs else overview.label(slug)


def _state(learner: Learner, slug: str) -> State:
    if slug in learner.labs:
        return learner.labs[slug].state
    return State.UNREADABLE if learner.problem else State.NOT_STARTED


def _cell_html(overview: Overview, learner: Learner, slug: str) -> Html:
    look = STATES[_state(learner, slug)]
    words = f"{overview.label(slug)}: {look.label}"
    return tag("td", look.symbol, cls=f"toned {look.tone}", title=words, aria_label=words)


def _key(overview: Overview, slugs: list[str]) -> str:
    used = {_state(learner, slug) for learner in overview.learners for slug in slugs}
    return ", ".join(f"{look.symbol} {look.label}" for state, look in STATES.items() if state in used)
