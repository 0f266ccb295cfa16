"""A whole bug report holds more than the log of the run that failed."""

import pytest

import hanglab
from support.log_fixtures import CASES, FOLDER, gist, text_of

WORKING = "".join(
    f"{host}:{pid}:{pid} [0] NCCL INFO {message}\n"
    for rank, (host, pid) in enumerate([("node-a", 9001), ("node-b", 9002)])
    for message in (
        f"Bootstrap : Using eno1:192.0.2.{11 + rank}<0>",
        "NCCL version 2.19.3+cuda12.3",
        "Using network Socket",
        "Connected all rings",
        f"comm 0x55d0 rank {rank} nranks 2 cudaDev 0 busId 1000 - Init COMPLETE",
    )
)
WORKING += "step 1 loss 2.31\nstep 2 loss 2.28\n"
REPORTS = {
    "template": (
        "My script:\n```\ntry:\n    main()\nexcept RuntimeError:\n    pass\n```\nIts output:\n```\n{log}```\n"
        "I start it with train.py --max_epoch 10, and it stops around step 1200.\n"
        "Collecting environment information...\n" + "Vulnerability: Not affected\n" * 70
    ),
    "working-run-first": f"$ torchrun train.py\n{WORKING}$ torchrun train.py --new\n{{log}}",
}


@pytest.mark.parametrize("template", REPORTS.values(), ids=REPORTS)
def test_the_rest_of_a_report_changes_no_answer(template):
    def answers(form):
        return {
            case["file"]: gist(hanglab.explain(text=form.format(log=text_of(case["file"])))) for case in CASES
        }

    assert answers(template) == answers("{log}")


def test_a_later_run_that_works_does_not_hide_a_failure():
    pasted = f"```\n{text_of('unresolved_name.log')}```\nWith addresses instead:\n```\n{WORKING}```\n"
    result = hanglab.explain(text=pasted)
    assert result.findings[0].cause == "unresolved-hostname"
    assert "set aside" in " ".join(repr(result).split())


def test_one_process_on_both_sides_of_a_fence_is_one_run():
    retry = "node-a:9001:9001 [0] NCCL INFO Call to connect returned Connection refused, retrying\n"
    assert hanglab.explain(text=f"```\n{retry}```\nand later\n```\n{WORKING}```\n").outcome == "unknown"


def test_a_boxed_traceback_gives_the_users_line():
    (finding,) = hanglab.explain(FOLDER / "rich_traceback.log").findings
    assert [(at.file, at.line) for at in finding.locations] == [("/job/train.py", 41)]


def test_the_reason_that_torch_quotes_is_enough_without_nccls_own_line():
    quoted = text_of("nccl_network_not_found.log").partition("\n")[2]
    assert hanglab.explain(text=quoted).findings[0].cause == "missing-interface"


@pytest.mark.parametrize(
    "worry",
    [
        text_of("port_race_then_exception.log").partition("\n")[0],
        'Traceback (most recent call last):\n  File "/venv/site-packages/a.py", line 3, in f\nImportError: b',
    ],
    ids=["warning", "traceback"],
)
def test_a_worry_quoted_above_a_healthy_log_is_no_error(worry):
    assert hanglab.explain(text=f"```\n{worry}\n```\nIs that bad?\n```\n{WORKING}```\n").outcome == "unknown"
