"""Pick a version, read how it differs, edit it if you like, run it, and watch."""

import signal
import threading
from collections.abc import Callable
from datetime import date
from typing import Any, Protocol

import ipywidgets
from IPython.core.getipython import get_ipython

from hanglab.jobs.results import Run
from hanglab.model.errors import HanglabError
from hanglab.model.report import Report
from hanglab.views.control import Control, errors_shown_in, panel, replay_loader, show
from hanglab.views.full_report import report_view
from hanglab.views.live_ranks import progress_html
from hanglab.views.markup import Html, aside, fold, join, prose, tag
from hanglab.views.text import count, one_line
from hanglab.views.view import View

_HEADING = "Pick a version and run it"
# One job at a time in a kernel. A cell that is run again shows new controls, which can't reach an old job.
_stop_latest = threading.Event()


class Versions(Protocol):
    """A lab's scripts, each with the learner's own copy of it. `text` is None for the script as it is."""

    labels: dict[str, str]  # by name; the first starts selected
    rank_counts: list[int]

    def script(self, name: str) -> str: ...
    def own_copy(self, name: str) -> str: ...
    def changes(self, name: str, text: str | None) -> View: ...
    def run(
        self,
        name: str,
        text: str | None,
        nproc: int,
        stop: threading.Event,
        on_progress: Callable[[Report], None],
    ) -> Run: ...


def playground_widget(versions: Versions) -> Control:
    lines = [f'`lab.run("{name}")`: {label}' for name, label in versions.labels.items()]
    listed = tag("ul", (tag("li", prose(line)) for line in lines))
    html = tag("div", tag("p", tag("b", _HEADING), " in a cell:"), listed, cls="box busy")
    static = View(html, "\n".join([f"{_HEADING} in a cell:", *lines]))
    return Control(lambda: _Playground(versions).parts, static, lambda: _recorded(versions))


def _recorded(versions: Versions) -> Html:
    def result(name: str) -> Html:
        try:
            run = versions.run(name, None, versions.rank_counts[0], threading.Event(), lambda _: None)
        except HanglabError as error:
            return aside(prose(f"No run was recorded: {error}"))
        note = aside(tag("b", "A recorded run. "), f"It was made on {date.today()}, and is not running now.")
        return join(note, report_view(run.report, run.caveat).html)

    options = (
        fold(prose(label), versions.changes(name, None).html, result(name), cls="option")
        for name, label in versions.labels.items()
    )
    heading = tag("p", tag("b", "Pick a version, and see its recorded run"), cls="claim")
    return tag("div", heading, options, cls="box busy")


class _Playground:
    def __init__(self, versions: Versions) -> None:
        _stop_latest.set()
        _hear_interrupts()
        self._versions, self._stop = versions, threading.Event()
        self._drafts: dict[str, str] = {}
        self._variant = ipywidgets.RadioButtons(
            options=[(one_line(label).replace("`", ""), name) for name, label in versions.labels.items()],
            layout={"width": "auto"},
        )
        self._nproc = ipywidgets.Dropdown(
            options=[(count(number, "rank"), number) for number in versions.rank_counts],
            layout={"width": "110px"},
        )
        self._run_button = ipywidgets.Button(description="Run", icon="play", button_style="primary")
        self._stop_button = ipywidgets.Button(description="Stop", icon="stop")
        self._edits = ipywidgets.Checkbox(
            description="Edit my own copy", indent=False, layout={"width": "auto"}
        )
        self._editor = ipywidgets.Textarea(rows=20, layout={"width": "auto"})
        self._undo = ipywidgets.Button(description="Undo my edits")
        self._changes, self._status, self._result = panel(), panel(), panel()
        self._run_button.on_click(self._start)
        self._stop_button.on_click(self._request_stop)
        self._undo.on_click(self._discard)
        self._variant.observe(self._select, "value")
        self._edits.observe(self._select, "value")
        self._editor.observe(self._note_edit, "value")
        self._set_running(False)
        self._select()
        buttons = [self._nproc, self._run_button, self._stop_button, self._edits, self._undo]
        self.parts = [
            panel(tag("p", tag("b", _HEADING), cls="claim")),
            self._variant,
            self._editor,
            self._changes,
            ipywidgets.HBox(buttons, layout={"flex_flow": "row wrap"}),
            self._status,
            self._result,
            replay_loader(),
        ]

    @property
    def _text(self) -> str | None:
        return self._editor.value if self._edits.value else None

    def _select(self, _: Any = None) -> None:
        name = self._variant.value
        self._editor.layout.display = self._undo.layout.display = None if self._edits.value else "none"
        with errors_shown_in(self._changes):
            if self._edits.value:
                self._editor.value = self._drafts.get(name) or self._versions.own_copy(name)
            show(self._changes, self._versions.changes(name, self._text).html)

    def _note_edit(self, _: Any) -> None:
        self._drafts[self._variant.value] = self._editor.value
        with errors_shown_in(self._changes):
            show(self._changes, self._versions.changes(self._variant.value, self._text).html)

    def _discard(self, _: ipywidgets.Button) -> None:
        with errors_shown_in(self._changes):
            self._editor.value = self._versions.script(self._variant.value)

    def _set_running(self, running: bool) -> None:
        self._variant.disabled = self._edits.disabled = running
        self._nproc.disabled = running or len(self._nproc.options) == 1
        self._stop_button.disabled = not running
        self._run_button.disabled = running

    def _start(self, _: ipywidgets.Button) -> None:
        global _stop_latest
        if self._run_button.disabled:  # A second click can arrive before the browser has heard of the first.
            return
        _stop_latest.set()
        self._stop = _stop_latest = threading.Event()
        self._set_running(True)
        name, text, nproc = self._variant.value, self._text, self._nproc.value
        what = join("" if text is None else "your copy of ", tag("code", name), f" on {count(nproc, 'rank')}")
        show(self._status, aside("Running ", what, "..."))
        show(self._result, aside("Starting the ranks..."))
        # A daemon, so that a kernel restart doesn't wait for a job that hangs.
        work = (name, text, nproc, what)
        threading.Thread(target=self._work, args=work, name="hanglab playground", daemon=True).start()

    def _request_stop(self, _: ipywidgets.Button) -> None:
        self._stop.set()
        self._stop_button.disabled = True

    def _work(self, name: str, text: str | None, nproc: int, what: Html) -> None:
        try:
            with errors_shown_in(self._result):
                run = self._versions.run(name, text, nproc, self._stop, self._on_progress)
                self._result.value = run._repr_html_()
        finally:
            show(self._status, aside("Result of ", what, ":"))
            self._set_running(False)

    def _on_progress(self, report: Report) -> None:
        show(self._result, progress_html(report))


def _hear_interrupts() -> None:
    """A kernel ignores Interrupt between cells, and goes back to this handler after each."""
    kernel = getattr(get_ipython(), "kernel", None)
    if getattr(kernel, "saved_sigint_handler", None) is signal.SIG_IGN:
        kernel.saved_sigint_handler = lambda *_: _stop_latest.set()  # type: ignore[union-attr]
