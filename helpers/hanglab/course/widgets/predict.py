"""Asks for a prediction before the job runs."""

from collections.abc import Callable
from functools import partial

import ipywidgets

from hanglab.course.lab_file import Prediction
from hanglab.course.widgets.grade_banner import feedback_view
from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.markup import Html, aside, fold, prose, tag
from hanglab.views.text import one_line
from hanglab.views.view import View

_WITHOUT_A_CLICK = 'Answer in a cell with `lab.predict("a")`, or another letter.'


def predict_widget(prediction: Prediction, record: Callable[[str], None]) -> Control:
    """`record` is given the letter of the choice, once."""
    heading = tag("p", tag("b", "Predict: "), prose(prediction.question), cls="claim")
    choices = prediction.by_letter
    lettered = {letter: f"{letter})  {choice.text}" for letter, choice in choices.items()}

    def build() -> list[ipywidgets.Widget]:
        buttons = {
            letter: ipywidgets.Button(description=one_line(text).replace("`", "")).add_class("choice")
            for letter, text in lettered.items()
        }
        feedback = panel()

        def answer(letter: str, chosen: ipywidgets.Button) -> None:
            if chosen.disabled:  # A second click can arrive before the browser has heard of the first.
                return
            with errors_shown_in(feedback):
                record(letter)
                show(feedback, feedback_view(choices[letter]).html)
                chosen.add_class("chosen").add_class("right" if choices[letter].correct else "wrong")
                chosen.description += "  (your answer)"
                for button in buttons.values():
                    button.disabled = True

        for letter, button in buttons.items():
            button.on_click(partial(answer, letter))
        return [panel(heading), *buttons.values(), feedback]

    def published() -> Html:
        options = (
            fold(prose(lettered[at]), feedback_view(one).html, cls="option") for at, one in choices.items()
        )
        return tag(
            "div", heading, options, aside("Choose an answer to see whether it is right."), cls="box busy"
        )

    listed = (tag("p", prose(text)) for text in lettered.values())
    html = tag("div", heading, listed, aside(prose(_WITHOUT_A_CLICK)), cls="box busy")
    text = "\n".join([f"Predict: {prediction.question}", *lettered.values(), _WITHOUT_A_CLICK])
    return Control(build, View(html, text), published)
