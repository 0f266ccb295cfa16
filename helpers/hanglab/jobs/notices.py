"""One-line messages from hanglab while a job runs."""

import sys
from contextlib import suppress

from hanglab.model.errors import printable


def say(news: str) -> None:
    with suppress(OSError):  # a terminal that has hung up, or a log on a full disk, must not end the job
        print(f"hanglab: {printable(news)}", file=sys.stderr, flush=True)
