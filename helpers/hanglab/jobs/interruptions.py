"""The signals that the command line gets while it supervises a job."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hanglab.model.evidence import Stop
from hanglab_launchers.process.signals import ENDING, PASSED_ON, SAME_SIGNAL


class Interruptions:
    def __init__(self) -> None:
        self.stop: Stop | None = None  # the first signal that asked the job to end
        self.is_insistent = False  # Ctrl-C was pressed again, which asks hanglab to kill the job
        self._first_ctrl_c: float | None = None

    @contextmanager
    def passed_to(self, pass_on: Callable[[int], None]) -> Iterator[None]:
        """Enter this once the job has started, so that it ignores the signals that we were told to."""
        previous = {number: signal.getsignal(number) for number in PASSED_ON}
        if previous[signal.SIGHUP] == signal.SIG_IGN:  # nohup
            del previous[signal.SIGHUP]

        def handle(number: int, frame: object) -> None:
            pass_on(number)
            if number in ENDING and previous[signal.Signals(number)] != signal.SIG_IGN:
                self._note(number)

        for number in previous:
            signal.signal(number, handle)
        try:
            yield
        finally:
            for number, handler in previous.items():
                # The job is over. The signal that ended it may come again, and must not cost the report.
                signal.signal(number, signal.SIG_IGN if self.stop and number == self.stop.signal else handler)

    def forget(self) -> None:
        self.stop = self._first_ctrl_c = None

    def _note(self, number: int) -> None:
        self.stop = self.stop or Stop(time.time(), number)
        if number == signal.SIGINT:
            self._first_ctrl_c = self._first_ctrl_c or time.monotonic()
            self.is_insistent = time.monotonic() - self._first_ctrl_c > SAME_SIGNAL
