"""The grade of an exercise, and the feedback on a prediction."""

from typing import TYPE_CHECKING

from hanglab.views.markup import aside, prose, tag
from hanglab.views.rank_states import Tone
from hanglab.views.summary import banner
from hanglab.views.view import View

if TYPE_CHECKING:
    from hanglab.course.lab_file import Choice

_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "unattempted": "plain", "skipped": "plain"}


def grade_view(status: str, feedback: str, printed: str = "") -> View:
    headline, _, detail = feedback.strip().partition("\n")
    more = tag("pre", detail.strip("\n"), cls="printed") if detail else None
    own = [aside("Your code printed:"), tag("pre", printed, cls="printed")] if printed else None
    text = f"{status}: {feedback}" if feedback else status
    html = banner(_TONES[status], status, prose(headline), more, own)
    return View(html, f"{text}\nYour code printed:\n{printed}" if printed else text)


def feedback_view(choice: "Choice") -> View:
    word = "Right." if choice.correct else "Not quite."
    html = banner("good" if choice.correct else "bad", word, tag("span", prose(choice.feedback), cls="lines"))
    return View(html, f"{word} {choice.feedback}")
