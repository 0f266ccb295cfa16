"""Executed notebooks as a static site that loads nothing from anywhere else."""

import html
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from hanglab.teaching.execution import Notebook, NotebookResult
from hanglab.views.markup import Content, Html, aside, chip, join, prose, table, tag
from hanglab.views.view import page

TONES = {"passed": "good", "failed": "bad", "skipped": "warn"}
# nbconvert's own page, less the scripts that it would fetch from content delivery networks.
TEMPLATE = """
{%- extends "lab/index.html.j2" -%}
{%- block html_head_js -%}
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
{%- endblock -%}
{%- block jupyter_widgets -%}{%- endblock -%}
{%- block html_head_js_mathjax -%}{%- endblock -%}
{%- block html_head_js_mermaidjs -%}{%- endblock -%}
{%- block html_head_css -%}
<style>
main { max-width: 70rem; margin: 0 auto; }
nav { font: 14px system-ui, sans-serif; margin: 8px 12px; }
nav a { color: var(--jp-content-link-color); }
.jp-RenderedMarkdown.jp-RenderedMarkdown pre {
  background: var(--jp-cell-editor-background); margin: 0 0 1em; padding: 8px 12px;
}
.jp-RenderedMarkdown.jp-RenderedMarkdown th { text-align: left; }
</style>
{%- endblock -%}
{%- block body_header -%}{{ super() }}<nav></nav>{%- endblock -%}
{%- block body_footer -%}<nav></nav>{{ super() }}{%- endblock -%}
"""
STATIC_FORMATS = ["text/html", "text/markdown", "image/svg+xml", "image/png", "image/jpeg", "text/plain"]
_LINK = re.compile(r'(<a\b[^>]*?) href="([^"]*)"')


def write_site(
    out: Path, results: Sequence[NotebookResult], executed: Mapping[Notebook, Path], device: str
) -> None:
    """`out`/index.html, and a page for each notebook that got as far as being executed."""
    shown = [notebook for notebook, file in executed.items() if file.exists()]
    (out / "pages").mkdir(exist_ok=True)
    exporter = _exporter()
    for notebook in executed:
        file = out / "pages" / f"{notebook.name}.html"
        if notebook in shown:
            file.write_text(_notebook_page(exporter, notebook, executed[notebook], shown), encoding="utf-8")
        else:
            file.unlink(missing_ok=True)
    (out / "index.html").write_text(page("hanglab", _contents(results, shown, device)), encoding="utf-8")


def _exporter() -> Any:
    from nbconvert import HTMLExporter
    from traitlets.config import Config

    config = Config({"NbConvertBase": {"display_data_priority": STATIC_FORMATS}})
    return HTMLExporter(config, raw_template=TEMPLATE, exclude_input_prompt=True, exclude_output_prompt=True)


def _notebook_page(exporter: Any, notebook: Notebook, executed: Path, shown: list[Notebook]) -> str:
    import nbformat

    content = nbformat.read(executed, as_version=4)
    content.metadata.pop("widgets", None)
    content.metadata["title"] = _title(notebook)
    links = [tag("a", "Contents", href="../index.html")]
    for following in shown[shown.index(notebook) + 1 :][:1]:
        links.append(join(" · Next: ", tag("a", _title(following), href=_page_name(following))))
    text, _ = exporter.from_notebook_node(content)
    return _relink(text, notebook, shown).replace("<nav></nav>", tag("nav", links))


def _relink(text: str, notebook: Notebook, shown: list[Notebook]) -> str:
    """Links between notebooks become links between pages. Those to files outside the site become text."""
    pages = {os.path.normpath(one.file): _page_name(one) for one in shown}

    def replace(link: re.Match[str]) -> str:
        address = html.unescape(link[2])
        if re.match(r"#|//|[a-zA-Z][a-zA-Z0-9+.-]*:", address):
            return link[0]
        target = pages.get(os.path.normpath(notebook.file.parent / unquote(urlsplit(address).path)))
        return f'{link[1]} href="{target}"' if target else link[1]

    return _LINK.sub(replace, text)


def _contents(results: Sequence[NotebookResult], shown: list[Notebook], device: str) -> Html:
    counts: Counter[str] = Counter(result.status for result in results)
    tally = ", ".join(f"{counts[status]} {status}" for status in TONES)
    setting = f"Executed {datetime.now():%Y-%m-%d %H:%M} with torch {version('torch')} and --device {device}."
    head = tag("tr", (tag("th", name) for name in ("Notebook", "Track", "Result", "Seconds")))
    return join(
        tag("h1", "hanglab: the course, with real outputs"),
        tag("div", tag("b", tally), " ", setting, cls=f"banner {'bad' if counts['failed'] else 'good'}"),
        table(head, (_row(result, result.notebook in shown) for result in results)),
    )


def _row(result: NotebookResult, has_page: bool) -> Html:
    notebook = result.notebook
    cells: list[Content] = [
        tag("a", prose(_title(notebook)), href=f"pages/{_page_name(notebook)}" if has_page else None),
        notebook.spec.track if notebook.spec else "",
        (chip(result.status, TONES[result.status]), aside(result.message) if result.message else None),
        f"{result.seconds:.0f}" if has_page else "",
    ]
    return tag("tr", (tag("td", content) for content in cells))


def _title(notebook: Notebook) -> str:
    spec = notebook.spec
    return f"{spec.number} {spec.title}".strip() if spec else notebook.name.capitalize()


def _page_name(notebook: Notebook) -> str:
    return quote(f"{notebook.name}.html", errors="surrogateescape")
