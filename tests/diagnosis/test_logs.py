import re

import pytest

import hanglab
from hanglab.diagnosis import rules
from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.diagnose import diagnose
from hanglab.model.causes import ADVICE
from hanglab.model.evidence import PROBED, Evidence, Observed, Worker
from hanglab.sources.log_files import from_paths
from hanglab.sources.logs import read_logs
from hanglab.sources.output import facts_of
from support.log_fixtures import CASES, FOLDER, text_of


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_fixture_gives_its_cause(case):
    result = hanglab.explain(FOLDER / case["file"])
    first = result.findings[0]

    if case["cause"] is None:
        assert (result.outcome, first.cause) == ("unknown", "too-little-evidence")
        assert [finding for finding in result.findings if finding.severity == "error"] == []
    else:
        assert (first.cause, first.severity) == (
            case["cause"],
            "warning" if first.cause == "stopped" else "error",
        )
        assert first.evidence
        assert first.lab == ADVICE[first.cause].lab
    assert result.outcome == case["outcome"]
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


def test_every_log_is_in_the_index():
    assert {path.name for path in FOLDER.glob("*.log")} == {case["file"] for case in CASES}


def test_a_consequence_follows_its_cause_as_a_warning():
    cause, consequence = hanglab.explain(FOLDER / "gpu_full_then_watchdog.log").findings
    assert (cause.cause, cause.severity) == ("rank-raised", "error")
    assert (consequence.cause, consequence.severity) == ("absent-rank", "warning")
    assert [(at.rank, at.file, at.line) for at in cause.locations] == [(1, "/job/train.py", 38)]


def test_every_rule_for_logs_fires_on_some_fixture():
    analyses = [Analysis(read_logs(from_paths([FOLDER / case["file"]]))) for case in CASES]
    for_logs = [(place, rule) for place, rule in enumerate(rules.RULES) if rule.needs == Observed.MESSAGES]
    assert len(for_logs) > 40
    assert [place for place, rule in for_logs if not any(map(rule.find, analyses))] == []


def test_no_host_is_invented_and_no_setting_is_advised_twice():
    result = hanglab.explain(FOLDER / "glued_host_and_stale_advice.log")
    assert [row.name for row in result.report.hosts] == ["node-a", "node-b"]
    assert "NCCL_DEBUG=INFO" not in result.findings[0].fix
    assert "NCCL_DEBUG=INFO" in hanglab.explain(FOLDER / "watchdog_all_agree.log").findings[0].fix


def test_another_hosts_failure_counts_even_below_a_stop_or_above_its_victims_training():
    failure = text_of("wrapped_dataloader.log")
    victim = (
        5 * "step 1 loss 1.0\n" + "RuntimeError: Connection closed by peer [192.0.2.1]:1\nTraining finished\n"
    )
    for log in (text_of("torchrun_told_to_stop.log") + failure, failure + victim):
        result = hanglab.explain(text=log)
        assert (result.outcome, result.findings[0].ranks) == ("crash", (1,))


# A recorded job knows of a stop from the signal itself.
FAULTS = [case for case in CASES if case["cause"] not in (None, "stopped")]


@pytest.mark.parametrize("case", FAULTS, ids=lambda case: case["file"])
def test_a_recorded_job_that_printed_the_log_gets_its_causes(case):
    evidence = Evidence(
        observed=PROBED | Observed.MESSAGES,
        workers=[Worker(rank=0, stderr=text_of(case["file"]), ended=1.0, exit_code=1)],
        stop_reason="finished",
        launcher_status=1,
    )
    evidence.facts = facts_of(evidence)
    recorded = [finding.cause for finding in diagnose(evidence).findings]
    assert recorded[0] == case["cause"]
    assert {finding.cause for finding in hanglab.explain(FOLDER / case["file"]).findings} <= set(recorded)
