"""Pick a variant and a number of ranks, run it, and watch."""

import threading
from collections.abc import Callable, Mapping, Sequence

import ipywidgets

from hanglab.jobs.results import Run
from hanglab.model.report import Report
from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.live_ranks import progress_html
from hanglab.views.markup import aside, prose, tag
from hanglab.views.text import count, one_line
from hanglab.views.view import View

Runner = Callable[[str, int, threading.Event, Callable[[Report], None]], Run]

_HEADING = "Pick a version and run it"


def playground_widget(options: Mapping[str, str], rank_counts: Sequence[int], run: Runner) -> Control:
    """`options` maps each variant to its label. The first of each list starts selected.

    `run(variant, nproc, stop, on_progress)` is called in a background thread, so that Stop can be heard.
    """
    lines = [f'`lab.run("{variant}")`: {label}' for variant, label in options.items()]
    listed = tag("ul", (tag("li", prose(line)) for line in lines))
    html = tag("div", tag("p", tag("b", _HEADING), " in a cell:"), listed, cls="box busy")
    static = View(html, "\n".join([f"{_HEADING} in a cell:", *lines]))
    return Control(lambda: _Playground(options, rank_counts, run).parts, static)


class _Playground:
    def __init__(self, options: Mapping[str, str], rank_counts: Sequence[int], run: Runner) -> None:
        self._run = run
        self._stop = threading.Event()
        self._variant = ipywidgets.RadioButtons(
            options=[(one_line(label).replace("`", ""), variant) for variant, label in options.items()],
            layout={"width": "auto"},
        )
        self._nproc = ipywidgets.Dropdown(
            options=[(count(number, "rank"), number) for number in rank_counts], layout={"width": "110px"}
        )
        self._run_button = ipywidgets.Button(description="Run", icon="play", button_style="primary")
        self._stop_button = ipywidgets.Button(description="Stop", icon="stop")
        self._run_button.on_click(self._start)
        self._stop_button.on_click(self._request_stop)
        self._status, self._result = panel(), panel()
        self._set_running(False)
        buttons = ipywidgets.HBox([self._nproc, self._run_button, self._stop_button])
        heading = panel(tag("p", tag("b", _HEADING), cls="claim"))
        self.parts = [heading, self._variant, buttons, self._status, self._result]

    def _set_running(self, running: bool) -> None:
        self._variant.disabled = running
        self._nproc.disabled = running or len(self._nproc.options) == 1
        self._stop_button.disabled = not running
        self._run_button.disabled = running

    def _start(self, _: ipywidgets.Button) -> None:
        if self._run_button.disabled:  # A second click can arrive before the browser has heard of the first.
            return
        self._stop = threading.Event()
        self._set_running(True)
        variant, nproc = self._variant.value, self._nproc.value
        show(self._status, aside("Running ", tag("code", variant), f" on {count(nproc, 'rank')}..."))
        show(self._result, aside("Starting the ranks..."))
        # A daemon, so that a kernel restart doesn't wait for a job that hangs.
        threading.Thread(
            target=self._work, args=(variant, nproc), name="hanglab playground", daemon=True
        ).start()

    def _request_stop(self, _: ipywidgets.Button) -> None:
        self._stop.set()
        self._stop_button.disabled = True

    def _work(self, variant: str, nproc: int) -> None:
        try:
            with errors_shown_in(self._result):
                self._result.value = self._run(variant, nproc, self._stop, self._on_progress)._repr_html_()
        finally:
            show(self._status, aside("Result of ", tag("code", variant), f" on {count(nproc, 'rank')}:"))
            self._set_running(False)

    def _on_progress(self, report: Report) -> None:
        show(self._result, progress_html(report))
