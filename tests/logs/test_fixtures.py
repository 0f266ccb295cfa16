import re

import pytest

import hanglab
from hanglab.diagnosis import rules
from hanglab.messages.collect import collect
from hanglab.model.causes import CAUSES
from hanglab.sources.log_files import from_paths
from support.log_fixtures import CASES, FOLDER, text_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_fixture_gives_its_cause(case):
    result = hanglab.explain(FOLDER / case["file"])
    first = result.findings[0]

    if case["cause"] is None:
        assert (result.outcome, first.cause) == ("unknown", "too-little-evidence")
        assert [finding for finding in result.findings if finding.severity == "error"] == []
    else:
        assert (first.cause, first.severity) == (case["cause"], "error")
        assert first.evidence
        assert first.lab == CAUSES[first.cause].lab
    assert result.outcome == case.get("outcome", result.outcome)
    assert list(first.ranks) == case.get("ranks", list(first.ranks))
    assert list(first.hosts) == case.get("hosts", list(first.hosts))
    for words in case["says"]:
        assert words in f"{first.message} {first.fix}"


def test_every_quote_is_on_the_line_that_it_names():
    for case in CASES:
        lines = text_of(case["file"]).split("\n")
        for finding in hanglab.explain(FOLDER / case["file"]).findings:
            for evidence in finding.evidence:
                file, number, quote = re.fullmatch(r"(.*?\.log):(\d+): (.*)", evidence).groups()
                line = re.sub(r"\x1b?\[\d+m|\s", "", lines[int(number) - 1])
                assert file == str(FOLDER / case["file"])
                assert "".join(quote.split())[:20] in line


def test_every_rule_fires_on_some_fixture():
    logs = [collect(from_paths([FOLDER / case["file"]])) for case in CASES]
    idle = [
        rule.__name__
        for rule in (*rules.FAULTS, *rules.SYMPTOMS, *rules.FALLBACKS)
        if not any(map(rule, logs))
    ]
    assert idle == []


def test_every_log_is_in_the_index():
    assert {path.name for path in FOLDER.glob("*.log")} == {case["file"] for case in CASES}


def test_a_consequence_follows_its_cause_as_a_warning():
    cause, consequence = hanglab.explain(FOLDER / "gpu_full_then_watchdog.log").findings
    assert (cause.cause, cause.severity) == ("rank-raised", "error")
    assert (consequence.cause, consequence.severity) == ("absent-rank", "warning")
    assert [(at.rank, at.file, at.line) for at in cause.locations] == [(1, "/job/train.py", 38)]
