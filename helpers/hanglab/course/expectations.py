"""How a run falls short of what lab.toml expects of it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hanglab.course.lab_file import Expectation, OutputRule
from hanglab.model import phrases
from hanglab.model.causes import OF_VALUES
from hanglab.model.evidence import Worker

if TYPE_CHECKING:
    from hanglab.jobs.results import Run

QUOTED_CHARACTERS = 300


def shortfalls(expectation: Expectation, run: "Run", *, is_a_fix: bool = False) -> list[str]:
    """Each way in which the run is not as expected; none if it is."""
    problems = []
    outcome, findings = run.outcome, run.findings
    # A silent bug may be described as `ok`, with the output that shows it, whatever the values reveal.
    if not is_a_fix and "wrong" not in expectation.outcome and OF_VALUES.isdisjoint(expectation.cause):
        findings = [finding for finding in findings if finding.cause not in OF_VALUES]
        outcome = "ok" if outcome == "wrong" and all(one.severity != "error" for one in findings) else outcome
    first = findings[0] if findings else None
    if outcome not in expectation.outcome:
        why = f" ({first.message})" if first else ""
        problems.append(f"the outcome is {run.outcome}, not {' or '.join(expectation.outcome)}{why}")
    elif outcome == "ok" and not expectation.cause:
        errors = [finding for finding in findings if finding.severity == "error"]
        problems += [f"{error.cause} was not expected ({error.message})" for error in errors]
    if expectation.cause and (first is None or first.cause not in expectation.cause):
        problems.append(
            f"the cause is {first.cause if first else 'none'}, not {' or '.join(expectation.cause)}"
        )
    if expectation.suspects and (first is None or set(first.ranks) != set(expectation.suspects)):
        blamed = phrases.ranks(first.ranks) if first and first.ranks else "no rank"
        problems.append(f"the diagnosis blames {blamed}, not {phrases.ranks(expectation.suspects)}")
    for rule in expectation.output:
        problems += _output_shortfalls(rule, run.workers)
    return problems


def _output_shortfalls(rule: OutputRule, workers: Sequence[Worker]) -> list[str]:
    chosen = [worker for worker in workers if not rule.rank or worker.rank in rule.rank]
    texts = [(worker.rank, worker.stdout + worker.stderr) for worker in chosen]
    pattern = re.compile(rule.has or rule.lacks or rule.somewhere or "", re.MULTILINE)
    shown = f"/{pattern.pattern}/"
    if rule.somewhere:
        return [] if any(pattern.search(text) for _, text in texts) else [f"no rank printed {shown}"]
    # Silence from a rank that was never seen proves nothing, even for a pattern that must not appear.
    unseen = set(rule.rank) - {rank for rank, _ in texts}
    if unseen or not texts:
        return [f"{phrases.ranks(unseen) if unseen else 'the ranks'} left no output to search for {shown}"]
    problems = []
    for rank, text in texts:
        found = pattern.search(text)
        if found and rule.lacks:
            problems.append(f"rank {rank} printed {found.group()[:QUOTED_CHARACTERS]!r}, and must not")
        if not found and rule.has:
            problems.append(
                f"rank {rank} did not print {shown}; its output ends {text[-QUOTED_CHARACTERS:]!r}"
            )
    return problems
