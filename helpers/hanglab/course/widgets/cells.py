"""Table cells that the course map and the class overview share."""

from typing import NamedTuple

from rich.text import Text

from hanglab.course.learner.states import State
from hanglab.views.markup import Html, chip


class Look(NamedTuple):
    label: str
    tone: str
    colour: str
    symbol: str


STATES = {
    State.NOT_STARTED: Look("not started", "plain", "dim", "·"),
    State.STARTED: Look("started", "busy", "blue", "►"),
    State.FAILED: Look("check failed", "bad", "red", "✗"),
    State.PASSED: Look("passed", "good", "green", "✓"),
    State.EDITED: Look("edited since pass", "warn", "yellow", "✎"),
    State.SKIPPED: Look("check skipped", "plain", "yellow", "○"),
    State.UNVERIFIED: Look("unverified", "warn", "yellow", "?"),
    State.UNREADABLE: Look("unreadable", "bad", "red", "!"),
}


def state_chip(state: State) -> Html:
    look = STATES[state]
    return chip(f"{look.symbol} {look.label}", look.tone)


def state_text(state: State) -> Text:
    return Text(STATES[state].label, STATES[state].colour)
