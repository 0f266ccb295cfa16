"""The grade of an exercise."""

from hanglab.views.markup import join, prose, tag
from hanglab.views.rank_states import Tone
from hanglab.views.summary import banner
from hanglab.views.view import View

_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "unattempted": "plain", "skipped": "plain"}


def grade_view(status: str, feedback: str) -> View:
    headline, _, detail = feedback.strip().partition("\n")
    more = tag("pre", detail.strip("\n"), cls="printed") if detail else None
    html = join(banner(_TONES[status], status, prose(headline), more))
    return View(html, f"{status}: {feedback}" if feedback else status)
