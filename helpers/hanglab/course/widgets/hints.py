"""Gives hints one at a time."""

from collections.abc import Callable

import ipywidgets

from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.markup import Html, aside, fold, prose, tag
from hanglab.views.view import View


def hints_widget(count: int, reveal: Callable[[int], str], solution: Callable[[], View]) -> Control:
    """`reveal` is given the number of a hint, from 1, only when the learner asks for it."""

    def published() -> Html:
        rest = fold("Show a solution", solution().html, cls="option")
        for number in range(count, 0, -1):
            hint = tag("p", prose(reveal(number)), cls="lines")
            rest = fold(f"Show hint {number} of {count}", hint, rest, cls="option")
        return rest

    def build() -> list[ipywidgets.Widget]:
        shown: list[Html] = []
        hints, problem = panel(), panel()
        button = ipywidgets.Button(icon="lightbulb-o", layout={"width": "auto", "align_self": "flex-start"})

        def label() -> None:
            button.disabled = len(shown) == count
            button.description = (
                "No more hints" if button.disabled else f"Show hint {len(shown) + 1} of {count}"
            )

        def next_hint(_: ipywidgets.Button) -> None:
            if button.disabled:
                return
            with errors_shown_in(problem):
                number = len(shown) + 1
                hint = tag("p", tag("b", f"Hint {number}: "), prose(reveal(number)), cls="lines")
                shown.append(tag("div", hint, cls="box busy"))
                show(hints, shown)
                show(problem)
                label()

        button.on_click(next_hint)
        label()
        return [hints, button, problem]

    text = f"Stuck? Each `lab.hint()` in a cell shows the next hint, of {count}."
    return Control(build, View(aside(prose(text)), text), published)
