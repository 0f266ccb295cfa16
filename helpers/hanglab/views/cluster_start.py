"""Shows a Ray cluster starting, in a notebook or a terminal."""

import sys
import time
from typing import Any

from hanglab.views.markup import tag
from hanglab.views.view import View


class ClusterStart:
    """Call it with how many nodes are up, of how many. It shows nothing until it is first called."""

    def __init__(self) -> None:
        self._began: float | None = None
        self._shown: tuple[int, int] | None = None
        self._display: Any = None

    def __call__(self, up: int, nodes: int) -> None:
        self._began = self._began or time.monotonic()
        seconds = round(time.monotonic() - self._began)
        earlier, self._shown = self._shown, (up, seconds)
        state = "Started" if up == nodes else "Starting"
        text = f"{state} a private Ray cluster: {up} of {nodes} node{'s' * (nodes > 1)} up, {seconds} s."
        if "ipykernel" not in sys.modules:
            if not earlier or earlier[0] != up:
                print(text, file=sys.stderr)
        elif earlier != self._shown:
            self._draw(View(tag("p", tag("progress", value=str(up), max=str(nodes)), " ", text), text))

    def _draw(self, view: View) -> None:
        from IPython.display import display

        if self._display:
            self._display.update(view)
        else:
            self._display = display(view, display_id=True)  # type: ignore[no-untyped-call]
