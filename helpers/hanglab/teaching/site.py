"""Executed notebooks as a static site that loads nothing from anywhere else."""

import html
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from hanglab.teaching.execution import NotebookResult
from hanglab.teaching.site_contents import Page, contents_html, updated_contents
from hanglab.teaching.site_text import for_readers
from hanglab.views.markup import Html, fold, join, tag
from hanglab.views.view import content_policy, page

# nbconvert's own page, less the scripts that it would fetch from content delivery networks.
TEMPLATE = """
{%- extends "lab/index.html.j2" -%}
{%- block html_head_js -%}<meta http-equiv="Content-Security-Policy" content="POLICY">{%- endblock -%}
{%- block jupyter_widgets -%}{%- endblock -%}
{%- block html_head_js_mathjax -%}{%- endblock -%}
{%- block html_head_js_mermaidjs -%}{%- endblock -%}
{%- block html_head_css -%}
<style>
main { max-width: 70rem; margin: 0 auto; }
nav { display: flex; flex-wrap: wrap; font: 14px/1.6 system-ui, sans-serif; gap: 4px 24px; margin: 8px 12px; }
nav a { color: var(--jp-content-link-color); }
nav p { color: var(--jp-content-font-color2); flex-basis: 100%; margin: 0; }
nav summary { cursor: pointer; }
nav [rel="next"] { margin-left: auto; }
.jp-RenderedMarkdown.jp-RenderedMarkdown pre {
  background: var(--jp-cell-editor-background); margin: 0 0 1em; padding: 8px 12px;
}
.jp-RenderedMarkdown.jp-RenderedMarkdown th { text-align: left; }
</style>
{%- endblock -%}
{%- block body_header -%}{{ super() }}<nav id="top"></nav>{%- endblock -%}
{%- block body_footer -%}<nav id="bottom"></nav>{{ super() }}{%- endblock -%}
"""
STATIC_FORMATS = ["text/html", "text/markdown", "image/svg+xml", "image/png", "image/jpeg", "text/plain"]
_LINK = re.compile(r'(<a\b[^>]*?) href="([^"]*)"')
_SECTION = re.compile(r'<h2 id="([^"]*)">(.*?)<a class="anchor-link"', re.DOTALL)
_NO_ALT = "No description has been provided for this image"  # what nbconvert writes in its place


def write_site(out: Path, results: Sequence[NotebookResult], device: str) -> None:
    """`out`/index.html, and a page for each notebook in `out`, from this run or an earlier one."""
    pages = updated_contents(out, results, device)
    executed = {one.name: out / "notebooks" / f"{one.name}.ipynb" for one in pages}
    shown = [one for one in pages if executed[one.name].exists()]
    (out / "pages").mkdir(exist_ok=True)
    exporter = _exporter()
    for one in pages:
        file = out / "pages" / f"{one.name}.html"
        if one in shown:
            file.write_text(_notebook_page(exporter, one, executed[one.name], shown), encoding="utf-8")
        else:
            file.unlink(missing_ok=True)
    (out / "index.html").write_text(page("hanglab", contents_html(pages, shown)), encoding="utf-8")


def _exporter() -> Any:
    from nbconvert import HTMLExporter
    from traitlets.config import Config

    config = Config({"NbConvertBase": {"display_data_priority": STATIC_FORMATS}})
    template = TEMPLATE.replace("POLICY", content_policy())
    return HTMLExporter(config, raw_template=template, exclude_input_prompt=True, exclude_output_prompt=True)


def _notebook_page(exporter: Any, this: Page, executed: Path, shown: list[Page]) -> str:
    import nbformat

    content = nbformat.read(executed, as_version=4)
    content.metadata.pop("widgets", None)
    content.metadata["title"] = this.title
    content.cells = for_readers(content.cells)
    text, _ = exporter.from_notebook_node(content)
    for description in _descriptions(content.cells):
        text = text.replace(_NO_ALT, html.escape(description), 1)
    top, bottom = _navigation(this, shown, _SECTION.findall(text))
    return (
        _relink(text, this, shown)
        .replace('<nav id="top"></nav>', top)
        .replace('<nav id="bottom"></nav>', bottom)
    )


def _descriptions(cells: list[Any]) -> list[str]:
    """Of each plot, from the `alt` in its cell's metadata, or else from its text twin."""
    return [
        cell.metadata.get("alt")
        or f"The output of the cell above: {output.data.get('text/plain', 'a picture')}"
        for cell in cells
        for output in cell.get("outputs", ())
        if next((one for one in STATIC_FORMATS if one in output.get("data", {})), "").startswith("image/")
    ]


def _navigation(this: Page, shown: list[Page], sections: list[tuple[str, str]]) -> tuple[Html, Html]:
    at, contents = shown.index(this), tag("a", "Contents", href="../index.html")
    listed = (
        tag("li", tag("a", html.unescape(re.sub("<[^>]*>", "", title)), href=f"#{html.unescape(anchor)}"))
        for anchor, title in sections
    )
    top = join(
        contents,
        fold("On this page", tag("ul", listed)) if sections else None,
        tag("p", f"The outputs on this page are recorded from real runs ({this.executed})."),
    )
    bottom = join(
        (tag("a", f"Previous: {one.title}", href=one.file, rel="prev") for one in shown[:at][-1:]),
        contents,
        (tag("a", f"Next: {one.title}", href=one.file, rel="next") for one in shown[at + 1 :][:1]),
    )
    return tag("nav", top, aria_label="This lesson"), tag("nav", bottom, aria_label="Other lessons")


def _relink(text: str, this: Page, shown: list[Page]) -> str:
    """Links between notebooks become links between pages. Those to files outside the site become text."""
    pages = {one.path: one.file for one in shown}

    def replace(link: re.Match[str]) -> str:
        address = html.unescape(link[2])
        if re.match(r"#|//|[a-zA-Z][a-zA-Z0-9+.-]*:", address):
            return link[0]
        path = posixpath.join(posixpath.dirname(this.path), unquote(urlsplit(address).path))
        target = pages.get(posixpath.normpath(path))
        return f'{link[1]} href="{target}"' if target else link[1]

    return _LINK.sub(replace, text)
