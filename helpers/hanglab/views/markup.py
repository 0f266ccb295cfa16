"""Builds HTML and SVG. A plain string is always text; only `Html` is markup."""

import html
import re
from collections.abc import Iterable
from typing import TypeAlias

from hanglab.views.text import clean


class Html(str):
    """Markup that is safe as it stands."""


Content: TypeAlias = "str | Iterable[Content] | None"


def join(*children: Content) -> Html:
    return Html("".join(map(_markup, children)))


def _markup(child: Content) -> str:
    if child is None:
        return ""
    if isinstance(child, Html):
        return child
    return html.escape(clean(child)) if isinstance(child, str) else join(*child)


def tag(name: str, *children: Content, cls: str | None = None, **attributes: str | float | None) -> Html:
    """An element. In attribute names `_` stands for `-`; an attribute that is None is left out."""
    written = "".join(
        f' {key.replace("_", "-")}="{html.escape(clean(str(value)))}"'
        for key, value in {"class": cls or None, **attributes}.items()
        if value is not None
    )
    return Html(f"<{name}{written}>" + ("" if name == "input" else f"{join(*children)}</{name}>"))


def prose(text: str) -> Html:
    """Text in which `backticks` mark code."""
    parts = re.split(r"`([^`\n]+)`", text)
    return join(tag("code", part) if index % 2 else part for index, part in enumerate(parts))


def chip(text: str, tone: str = "") -> Html:
    # The spaces keep it apart from its neighbours when there is no style sheet.
    return join(" ", tag("small", text, cls=f"chip {tone}".strip()), " ")


def aside(*children: Content) -> Html:
    return tag("p", *children, cls="quiet")


def fold(summary: Content, *children: Content, is_open: bool = False, cls: str | None = None) -> Html:
    return tag("details", tag("summary", summary), *children, open="" if is_open else None, cls=cls)


def drawing(svg: Html) -> Html:
    """An untrusted notebook drops <style> and <svg> but keeps the drawing's labels, as a jumble.

    So a drawing starts hidden and the style sheet shows it. Always put its content in words beside it.
    """
    return tag("div", svg, cls="drawing", style="display:none")


def table(head: Content, rows: Content, cls: str = "ruled", style: str | None = None) -> Html:
    grid = tag("table", tag("thead", head), tag("tbody", rows), cls=cls, style=style)
    return tag("div", grid, cls="scroll")
