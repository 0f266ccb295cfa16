"""The one error that users see as a message instead of a traceback."""

import difflib
import re
import shlex
import sys
from collections.abc import Collection
from importlib.util import find_spec

# What a terminal would obey, and bytes of a file's name that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control codes spelled out, so that a file whose name has one can still be recognised."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


class HanglabError(ValueError):
    """hanglab could not do what was asked. The message names the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through hanglab's own frames.
        return [f"hanglab: {self}"]


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Use one of: {', '.join(known)}."


def require(purpose: str, *modules: str) -> None:
    """For what the light install lacks."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise HanglabError(f"{purpose} needs {' and '.join(missing)}. {install_hint()}")


def install_hint(extra: str = "course") -> str:
    return (
        f"Install hanglab with its extra `{extra}`: in the checkout, run "
        f"{shlex.quote(sys.executable)} -m pip install '.[{extra}]'"
    )
