import threading
from types import SimpleNamespace

import ipywidgets
import pytest

from hanglab import HanglabError
from hanglab.course.widgets.hints import hints_widget
from hanglab.course.widgets.playground import playground_widget
from hanglab.course.widgets.predict import predict_widget
from hanglab.views import control
from support.scenes import Parsed, Scene, lone_broadcast

LIMIT = 30
OPTIONS = {"broken": "As it was", "fixed": "Every rank calls it"}
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


def parts(box, kind):
    for child in getattr(box, "children", ()):
        yield from [child] if isinstance(child, kind) else parts(child, kind)


def text_of(box):
    return " ".join(Parsed(part.value).text for part in parts(box, ipywidgets.HTML))


def becomes_enabled(button):
    enabled = threading.Event()
    button.observe(lambda change: change.new or enabled.set(), "disabled")
    return not button.disabled or enabled.wait(LIMIT)


def test_a_prediction_is_taken_once():
    answers = []
    box = predict_widget(
        "What next?", ["It ends", "It hangs"], lambda n: answers.append(n) or "<Right>"
    ).widget
    first, second = parts(box, ipywidgets.Button)
    second.click()
    first.click()
    assert answers == [1]
    assert "<Right>" in text_of(box)
    assert second.description.endswith("(your answer)")


def test_a_prediction_that_cannot_be_recorded_shows_why_and_can_be_made_again():
    def refuse(index):
        raise HanglabError("The disk is full.")

    box = predict_widget("What next?", ["It ends"], refuse).widget
    (button,) = parts(box, ipywidgets.Button)
    button.click()
    assert "The disk is full." in text_of(box)
    assert not button.disabled


def test_hints_are_fetched_only_when_asked_for():
    asked = []
    hints = hints_widget(2, lambda number: asked.append(number) or f"Look at {number}.")
    hints._repr_mimebundle_()
    (button,) = parts(hints.widget, ipywidgets.Button)
    assert asked == []
    for _ in range(3):
        button.click()
    assert asked == [1, 2]
    assert "Hint 1: Look at 1.Hint 2: Look at 2." in text_of(hints.widget)


def test_the_playground_runs_what_was_picked():
    asked = []
    box = playground_widget(
        OPTIONS, [2, 4], lambda *given: asked.append(given[:2]) or Scene(4).finish().run
    ).widget
    next(parts(box, ipywidgets.RadioButtons)).value = "fixed"
    next(parts(box, ipywidgets.Dropdown)).value = 4
    run, _ = parts(box, ipywidgets.Button)
    run.click()
    assert becomes_enabled(run)
    assert asked == [("fixed", 4)]
    assert "Every rank exited 0" in text_of(box)


def test_stop_reaches_a_run_in_progress_and_not_the_next():
    scene = lone_broadcast()
    reported = threading.Semaphore(0)
    stopped = []

    def until_stopped(variant, nproc, stop, on_progress):
        already = stop.is_set()
        on_progress(scene.report)
        reported.release()
        stopped.append((already, stop.wait(LIMIT)))
        return scene.run

    box = playground_widget(OPTIONS, [2], until_stopped).widget
    run, stop = parts(box, ipywidgets.Button)
    for _ in range(2):
        assert stop.disabled
        run.click()
        run.click()
        assert reported.acquire(timeout=LIMIT)
        assert "blocked in barrier" in text_of(box)
        assert "Root cause" not in text_of(box)
        stop.click()
        assert becomes_enabled(run)
    assert stopped == [(False, True)] * 2


@pytest.mark.parametrize("error", [HanglabError("There is no GPU."), ZeroDivisionError("a bug")])
def test_the_playground_shows_errors(error):
    def fail(*given):
        raise error

    box = playground_widget(OPTIONS, [2], fail).widget
    run, _ = parts(box, ipywidgets.Button)
    run.click()
    assert becomes_enabled(run)
    assert str(error) in text_of(box)
    assert ("Traceback" in text_of(box)) == (not isinstance(error, HanglabError))


@pytest.mark.parametrize("attended", [True, False])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: predict_widget("What next?", ["It ends", "It hangs"], str), "It hangs"),
        (lambda: hints_widget(3, str), "lab.hint()"),
        (lambda: playground_widget(OPTIONS, [2], print), 'lab.run("fixed")'),
    ],
)
def test_every_widget_has_a_static_form_and_only_that_under_papermill(monkeypatch, attended, make, words):
    kernel = SimpleNamespace(get_parent=lambda: {"content": {"allow_stdin": attended}})
    monkeypatch.setattr(control, "get_ipython", lambda: SimpleNamespace(kernel=kernel))
    bundle = make()._repr_mimebundle_(include=None, exclude=None)
    assert words in bundle["text/plain"]
    assert words in Parsed(bundle["text/html"]).text
    assert (WIDGET_VIEW in bundle) == attended
