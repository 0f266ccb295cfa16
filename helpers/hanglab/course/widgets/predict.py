"""Asks for a prediction before the job runs."""

from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase

import ipywidgets

from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.markup import aside, join, prose, tag
from hanglab.views.text import one_line
from hanglab.views.view import View

_WITHOUT_A_CLICK = 'Answer in a cell with `lab.predict("a")`, or another letter.'


def predict_widget(question: str, choices: Sequence[str], on_answer: Callable[[int], str]) -> Control:
    """`on_answer` is given the index of the choice, once, and returns the feedback."""
    heading = tag("p", tag("b", "Predict: "), prose(question), cls="claim")
    lettered = [f"{letter})  {choice}" for letter, choice in zip(ascii_lowercase, choices, strict=False)]

    def build() -> list[ipywidgets.Widget]:
        buttons = [
            ipywidgets.Button(description=one_line(choice).replace("`", "")).add_class("choice")
            for choice in lettered
        ]
        feedback = panel()

        def answer(index: int, chosen: ipywidgets.Button) -> None:
            if chosen.disabled:  # A second click can arrive before the browser has heard of the first.
                return
            with errors_shown_in(feedback):
                show(feedback, tag("div", tag("p", prose(on_answer(index)), cls="lines"), cls="box busy"))
                chosen.add_class("chosen").description += "  (your answer)"
                for button in buttons:
                    button.disabled = True

        for index, button in enumerate(buttons):
            button.on_click(partial(answer, index))
        return [panel(heading), *buttons, feedback]

    listed = (tag("p", prose(choice)) for choice in lettered)
    html = join(tag("div", heading, listed, aside(prose(_WITHOUT_A_CLICK)), cls="box busy"))
    return Control(build, View(html, "\n".join([f"Predict: {question}", *lettered, _WITHOUT_A_CLICK])))
