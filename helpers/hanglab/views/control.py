"""What the widgets share: a static twin, and errors that are shown."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import ipywidgets
from IPython.core.getipython import get_ipython

from hanglab.model.errors import HanglabError
from hanglab.views.markup import Content, join, tag
from hanglab.views.summary import banner
from hanglab.views.view import View, framed


class Control:
    """A widget when someone is there to click it, and `static` under papermill and in static viewers."""

    def __init__(self, build: Callable[[], Sequence[ipywidgets.Widget]], static: View) -> None:
        self._build = build
        self._static = static

    @cached_property
    def widget(self) -> ipywidgets.VBox:
        # Built on demand: once a notebook holds widget state, nbconvert's page fetches scripts to show it.
        return ipywidgets.VBox(list(self._build())).add_class("hanglab-control")

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        live = self.widget._repr_mimebundle_(**options) if _someone_is_there() else {}
        return {**live, "text/html": self._static._repr_html_(), "text/plain": repr(self)}

    def __repr__(self) -> str:
        return self._static.text


def _someone_is_there() -> bool:
    """A front end with a person at it offers to answer input(). papermill, nbconvert and nbval don't."""
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and bool(kernel.get_parent().get("content", {}).get("allow_stdin", True))


def panel(*content: Content) -> ipywidgets.HTML:
    return ipywidgets.HTML(framed(join(content)))


def show(target: ipywidgets.HTML, *content: Content) -> None:
    target.value = framed(join(content))


@contextmanager
def errors_shown_in(target: ipywidgets.HTML) -> Iterator[None]:
    """An exception in a click handler or a thread would otherwise reach only JupyterLab's hidden log."""
    try:
        yield
    except HanglabError as error:
        show(target, banner("bad", "error", tag("span", str(error), cls="lines")))
    except Exception:
        show(target, banner("bad", "error", tag("pre", traceback.format_exc(), cls="printed")))
