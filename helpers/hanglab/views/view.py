"""A picture with a plain-text twin, and the frame that styles it."""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files

from hanglab.views.markup import Html, tag
from hanglab.views.text import clean

STATIC_EDITION_VARIABLE = "HANGLAB_STATIC_EDITION"  # set in the kernels whose outputs become pages


class View:
    """Shows as HTML in a notebook, and as text everywhere else."""

    def __init__(self, html: str, text: str) -> None:
        self.html = Html(html)
        self.text = clean(text)

    def _repr_html_(self) -> str:
        return framed(self.html)

    def __repr__(self) -> str:
        return self.text


@cache
def _style_sheet() -> Html:
    source = files("hanglab.views").joinpath("style.css").read_text(encoding="utf-8")
    return Html(" ".join(re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL).split()))


@cache
def _script() -> str:
    return files("hanglab.views").joinpath("replay.js").read_text(encoding="utf-8")


def replay_script() -> Html:
    return tag("script", Html(_script()))


def content_policy() -> str:
    """A page loads nothing, and runs no script but the replay's."""
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    return f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"


def framed(html: str) -> Html:
    """`html` with the style sheet. Each output carries its own, since any other may be cleared."""
    # The last two classes stop MathJax from typesetting a message that has dollar signs in it.
    return tag("div", tag("style", _style_sheet()), Html(html), cls="hanglab tex2jax_ignore mathjax_ignore")


def page(title: str, html: str) -> str:
    """A whole HTML file that loads nothing, and follows the reader's light or dark setting."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<meta http-equiv="Content-Security-Policy" content="{content_policy()}">
{tag("title", title)}
</head>
<body style="max-width: 64rem; margin: 2rem auto; padding: 0 1rem">
{framed(html)}
</body>
</html>
"""
