"""A view that redraws itself."""

import threading
import time
from collections.abc import Callable
from typing import Any

import ipywidgets

from hanglab.views.control import Control, errors_shown_in, panel, show
from hanglab.views.view import View

# A kernel that is left running would otherwise read everyone's folder for ever.
LONGEST_SESSION_SECONDS = 12 * 3600


def refreshing_widget(draw: Callable[[], View], every: float) -> Control:
    """Calls `draw` now, and then every so many seconds for as long as the box is ticked."""
    first = draw()

    def build() -> list[ipywidgets.Widget]:
        switch = ipywidgets.Checkbox(description=f"Refresh every {every:g} s", indent=False)
        picture = panel(first.html)
        stop = threading.Event()

        def refresh(stopped: threading.Event) -> None:
            deadline = time.monotonic() + LONGEST_SESSION_SECONDS
            while not stopped.wait(every) and picture.comm:
                with errors_shown_in(picture):
                    show(picture, draw().html)
                if time.monotonic() > deadline:
                    switch.value = False

        def toggle(_: Any) -> None:
            nonlocal stop
            stop.set()
            if switch.value:
                stop = threading.Event()
                threading.Thread(target=refresh, args=(stop,), name="hanglab classroom", daemon=True).start()

        switch.observe(toggle, "value")
        switch.value = True
        return [switch, picture]

    return Control(build, first)
