"""Whatever a job prints or is called, it is shown as text and never obeyed."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from hanglab.course.widgets.grade_banner import grade_view
from hanglab.model.evidence import Frame, Raised
from hanglab.views.code import diff_view, source_view
from hanglab.views.full_report import report_page
from hanglab.views.live_ranks import progress_html
from hanglab.views.terminal import print_report
from hanglab.views.text import clean, clip
from hanglab.views.view import replay_script
from support.scenes import Parsed, lone_broadcast

ODD = '<blink a="b">[red]&lt;:smile:$x$\x1b[31m\x1b]0;title\x07\x00\u202e\udcff'
SHOWN = '<blink a="b">[red]&lt;:smile:$x$\ufffd'


@pytest.fixture
def scene():
    scene = lone_broadcast(3, file=f"/jobs/{ODD}.py")
    evidence = scene.evidence
    evidence.sources = {scene.file: f"{ODD}\n" * 10}
    evidence.launcher_output, evidence.notes, evidence.torch = ODD, [ODD], ODD
    for worker in scene.workers:
        worker.stdout = f"{ODD}: [1.0]\n"
        worker.stderr = worker.host = ODD
        worker.settings, worker.interfaces = {f"NCCL_{ODD}": ODD}, {ODD: [ODD]}
    scene.workers[2].raised = Raised(ODD, ODD, (Frame(scene.file, 1, ODD, user=True),), 0.0)
    scene.workers[2].calls[-1].error = ODD
    finding = replace(scene.report.findings[0], message=ODD, evidence=(ODD,), fix=ODD, hosts=(ODD,))
    scene.report = replace(scene.report, findings=(finding, finding))
    return scene


def assert_inert(html):
    page = Parsed(html.replace(replay_script(), ""))
    assert not page.named("blink")
    assert not page.named("script")
    assert not any("a" in attributes for _, attributes in page.elements)
    assert SHOWN in page.text
    assert_plain(html)


def assert_plain(text):
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", text)
    text.encode()


@pytest.mark.parametrize("name", ["symptom", "timeline", "waits", "ranks", "diagnosis", "settings", "replay"])
def test_each_view_of_a_run(scene, name):
    view = getattr(scene.run, name)()
    assert_inert(view._repr_html_())
    assert_plain(repr(view))
    assert "[red]" in repr(view)


def test_the_report_and_live_progress(scene):
    assert_inert(scene.run._repr_html_())
    assert_inert(report_page(scene.report))
    assert_inert(progress_html(scene.report))


def test_a_tensor_label(scene):
    scene.workers[0].stdout = f"{SHOWN}: [1.0]"
    assert_inert(scene.run.tensors(SHOWN)._repr_html_())


def test_source_diff_and_grade():
    for view in source_view(ODD, ODD), diff_view(ODD, "", ODD, ODD), grade_view("failed", f"{ODD}\n{ODD}"):
        assert_inert(view._repr_html_())
        assert_plain(repr(view))


def test_the_terminal(scene):
    console = Console(file=io.StringIO(), width=300, force_terminal=True, color_system=None)
    print_report(console, scene.report, Path("/runs") / ODD)
    printed = console.file.getvalue()
    assert_plain(printed)
    for label in ("Fix", "Note", "Run folder"):
        assert any(line.startswith(label) and SHOWN in line for line in printed.splitlines())


def test_a_terminal_that_is_not_utf8():
    scene = lone_broadcast(file="/jobs/entraîné.py")
    written = io.BytesIO()
    console = Console(file=io.TextIOWrapper(written, encoding="ascii"), width=100)
    print_report(console, scene.report, Path("/runs/é"))
    assert rb"entra\xeen\xe9.py:7" in written.getvalue()


def test_a_carriage_return_cannot_hide_what_came_before():
    assert clean("error\rall well\r\n") == "error\nall well\n"


def test_a_flood_is_clipped_to_its_start_and_end():
    lines = clip("\n".join(map(str, range(100_000))), 9).splitlines()
    assert lines == ["0", "1", "2", "[... 99,992 lines not shown ...]", *map(str, range(99_995, 100_000))]
    assert len(clip("x" * 10**6, 9)) <= 2000
