"""The first lines of every report: the outcome, and what the job ran on."""

from hanglab.model.evidence import Evidence
from hanglab.model.findings import Outcome
from hanglab.model.report import Verdict
from hanglab.views.markup import Content, Html, aside, join, prose, tag
from hanglab.views.rank_states import SYMBOLS, Tone
from hanglab.views.text import count

_OUTCOMES: dict[Outcome, tuple[Tone, str]] = {
    "ok": ("good", "Every rank exited 0 and the calls agreed."),
    "hang": ("bad", "The ranks wait for calls that will never come."),
    "crash": ("bad", "The job failed before it could finish."),
    "wrong": ("bad", "Every rank exited 0, but their calls disagreed."),
    "timeout": ("held", "Time ran out, with no proof of a deadlock."),
    "stopped": ("plain", "The job was ended from outside, before it finished."),
    "unknown": ("plain", "There is too little evidence to tell."),
}


def outcome_tone(outcome: Outcome) -> Tone:
    return _OUTCOMES[outcome][0]


def meaning(evidence: Evidence, verdict: Verdict) -> str:
    if verdict.outcome in ("timeout", "unknown") and evidence.stop_reason is None:
        return "The job was still running when this was read."
    if verdict.outcome == "ok" and any(job.outcome == "crash" for job in verdict.jobs):
        return "The command finished, after a failure that it got over."
    return _OUTCOMES[verdict.outcome][1]


def conditions(evidence: Evidence) -> str:
    """Such as "2 ranks, device cpu, backend gloo, torch 2.13.0, 1.2 s"."""
    observed = len({worker.rank for worker in evidence.workers})
    size = evidence.world_size or observed
    seconds = evidence.captured - evidence.started
    parts = [
        count(size, "rank") + (f" ({observed:,} observed)" if observed != size else ""),
        evidence.device and f"device {evidence.device}",
        evidence.backend and f"backend {evidence.backend}",
        evidence.torch and f"torch {evidence.torch}",
        f"{seconds:,.1f} s" if evidence.started and seconds > 0 else None,
    ]
    return ", ".join(part for part in parts if part)


def banner(tone: Tone, word: str, *children: Content) -> Html:
    return tag("div", tag("b", f"{SYMBOLS[tone]} {word}", cls="toned"), " ", *children, cls=f"banner {tone}")


def outcome_html(evidence: Evidence, verdict: Verdict) -> Html:
    tone = outcome_tone(verdict.outcome)
    return banner(tone, verdict.outcome, meaning(evidence, verdict), aside(conditions(evidence)))


def notes_html(evidence: Evidence) -> Html:
    return join(aside(tag("b", "Note: "), prose(note)) for note in evidence.notes)
