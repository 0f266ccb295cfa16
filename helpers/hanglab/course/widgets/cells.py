"""Table cells that the course map and the class overview share."""

from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from hanglab.course.learner.states import State
from hanglab.views.markup import Html, chip
from hanglab.views.text import one_line


class Look(NamedTuple):
    label: str
    tone: str
    colour: str


STATES = {
    State.NOT_STARTED: Look("not started", "plain", "dim"),
    State.STARTED: Look("started", "busy", "blue"),
    State.FAILED: Look("check failed", "bad", "red"),
    State.PASSED: Look("passed", "good", "green"),
    State.EDITED: Look("edited since pass", "held", "yellow"),
    State.SKIPPED: Look("check skipped", "held", "yellow"),
    State.UNVERIFIED: Look("unverified", "held", "yellow"),
}


def state_chip(state: State) -> Html:
    return chip(STATES[state].label, STATES[state].tone)


def state_text(state: State) -> Text:
    return Text(STATES[state].label, STATES[state].colour)


def cell(console: Console, content: object, style: str = "") -> Text:
    """One line that rich won't read as markup, in characters that this terminal can print."""
    encoding = console.encoding
    return Text(one_line(str(content)).encode(encoding, "backslashreplace").decode(encoding), style)
