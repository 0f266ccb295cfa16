"""What lab.toml expects of a run, and how a run falls short of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from hanglab.course.table import Table
from hanglab.model import phrases
from hanglab.model.causes import CAUSES
from hanglab.model.evidence import Worker
from hanglab.model.findings import Outcome

if TYPE_CHECKING:
    from hanglab.jobs.results import Run

OUTCOMES: tuple[str, ...] = get_args(Outcome)
QUOTED_CHARACTERS = 300


@dataclass(frozen=True)
class OutputRule:
    """A pattern that must, or must not, appear in the stdout and stderr of each of `ranks`."""

    ranks: tuple[int, ...]  # empty for every rank
    pattern: re.Pattern[str]
    wanted: bool
    any_rank: bool = False  # one of the ranks is enough, as in a race


@dataclass(frozen=True)
class Expectation:
    outcomes: tuple[str, ...]
    causes: tuple[str, ...] = ()  # the first finding must have one of these
    suspects: tuple[int, ...] = ()  # and blame exactly these ranks
    output: tuple[OutputRule, ...] = ()


def read_expectation(table: Table, *, role: str, ranks: int) -> Expectation:
    table.allow("outcome", "cause", "suspects", "output")
    expectation = Expectation(
        outcomes=table.among("outcome", OUTCOMES),
        causes=table.among("cause", CAUSES),
        suspects=_ranks(table, "suspects", ranks),
        output=tuple(_read_rule(rule, ranks) for rule in table.tables("output")),
    )
    if not expectation.outcomes:
        table.refuse("outcome", f"is missing. Give one or more of: {', '.join(OUTCOMES)}.")
    if role == "fix" and set(expectation.outcomes) != {"ok"}:
        table.refuse("outcome", 'must be "ok" for a fix.')
    says_more = expectation.causes or expectation.output
    if "ok" in expectation.outcomes and role != "fix" and not says_more:
        table.refuse(
            "outcome",
            'allows "ok" and nothing else is checked, so a healthy job would pass. Add a cause, or an output '
            "rule that shows the symptom.",
        )
    return expectation


def _ranks(table: Table, key: str, world_size: int) -> tuple[int, ...]:
    ranks = table.many(key, int)
    for rank in ranks:
        if not 0 <= rank < world_size:
            table.refuse(key, f"names rank {rank}, but this variant has ranks 0 to {world_size - 1}.")
    return ranks


def _read_rule(table: Table, world_size: int) -> OutputRule:
    keys = ("has", "lacks", "somewhere")
    table.allow("rank", *keys)
    given = [key for key in keys if key in table]
    if len(given) != 1:
        table.refuse("has", "or lacks or somewhere: give exactly one of them in each output rule.")
    key = given[0]
    try:
        pattern = re.compile(table.need(key, str), re.MULTILINE)
    except re.error as error:
        table.refuse(key, f"is not a regular expression: {error}.")
    if pattern.search(""):
        table.refuse(key, "matches even empty output, so it checks nothing. Make it more specific.")
    return OutputRule(_ranks(table, "rank", world_size), pattern, key != "lacks", key == "somewhere")


def shortfalls(expectation: Expectation, run: "Run") -> list[str]:
    """Each way in which the run is not as expected; none if it is."""
    problems = []
    first = run.findings[0] if run.findings else None
    if run.outcome not in expectation.outcomes:
        why = f" ({first.message})" if first else ""
        problems.append(f"the outcome is {run.outcome}, not {' or '.join(expectation.outcomes)}{why}")
    elif run.outcome == "ok" and not expectation.causes:
        errors = [finding for finding in run.findings if finding.severity == "error"]
        problems += [f"{error.cause} was not expected ({error.message})" for error in errors]
    if expectation.causes and (first is None or first.cause not in expectation.causes):
        problems.append(
            f"the cause is {first.cause if first else 'none'}, not {' or '.join(expectation.causes)}"
        )
    if expectation.suspects and (first is None or set(first.ranks) != set(expectation.suspects)):
        blamed = phrases.ranks(first.ranks) if first and first.ranks else "no rank"
        problems.append(f"the diagnosis blames {blamed}, not {phrases.ranks(expectation.suspects)}")
    for rule in expectation.output:
        problems += _output_shortfalls(rule, run.workers)
    return problems


def _output_shortfalls(rule: OutputRule, workers: Sequence[Worker]) -> list[str]:
    chosen = [worker for worker in workers if not rule.ranks or worker.rank in rule.ranks]
    texts = [(worker.rank, worker.stdout + worker.stderr) for worker in chosen]
    shown = f"/{rule.pattern.pattern}/"
    if rule.any_rank:
        return [] if any(rule.pattern.search(text) for _, text in texts) else [f"no rank printed {shown}"]
    # Silence from a rank that was never seen proves nothing, even for a pattern that must not appear.
    unseen = set(rule.ranks) - {rank for rank, _ in texts}
    if unseen or not texts:
        return [f"{phrases.ranks(unseen) if unseen else 'the ranks'} left no output to search for {shown}"]
    problems = []
    for rank, text in texts:
        found = rule.pattern.search(text)
        if found and not rule.wanted:
            problems.append(f"rank {rank} printed {found.group()[:QUOTED_CHARACTERS]!r}, and must not")
        if not found and rule.wanted:
            problems.append(
                f"rank {rank} did not print {shown}; its output ends {text[-QUOTED_CHARACTERS:]!r}"
            )
    return problems
