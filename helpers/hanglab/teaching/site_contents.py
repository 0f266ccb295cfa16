"""The static edition's list of pages. It is kept with the site, so that a run of a few labs adds to it."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter

from hanglab.teaching.execution import NotebookResult
from hanglab.views.markup import Content, Html, aside, chip, join, prose, table, tag

CONTENTS_FILE = "contents.json"
TONES = {"passed": "good", "failed": "bad", "skipped": "warn"}
ABOUT = (
    "Each lesson makes a real torch.distributed job fail. Its outputs are recorded from real runs, and its "
    "predictions, replays and hints work here. To run the jobs and do the exercises, install hanglab."
)


class Page(BaseModel):
    name: str
    title: str
    track: str
    minutes: int | None
    path: str  # of its notebook, among the labs
    status: str
    message: str
    executed: str

    @property
    def file(self) -> str:
        return quote(f"{self.name}.html", errors="surrogateescape")

    @property
    def order(self) -> tuple[int, str]:
        """The index, the labs, and then the capstone."""
        return 0 if "/" not in self.path else 1 if self.minutes else 2, self.name


def updated_contents(out: Path, results: Sequence[NotebookResult], device: str) -> list[Page]:
    file, adapter = out / CONTENTS_FILE, TypeAdapter(list[Page])
    try:
        earlier = adapter.validate_json(file.read_bytes())
    except (OSError, ValueError):  # a new site
        earlier = []
    executed = f"{datetime.now():%Y-%m-%d}, torch {version('torch')}, --device {device}"
    pages = {page.name: page for page in earlier if Path(page.name).name == page.name}
    pages |= {result.name: _page_of(result, executed) for result in results}
    ordered = sorted(pages.values(), key=lambda page: page.order)
    file.write_bytes(adapter.dump_json(ordered, indent=1))
    return ordered


def _page_of(result: NotebookResult, executed: str) -> Page:
    notebook, spec = result.notebook, result.notebook.spec
    return Page(
        name=notebook.name,
        title=f"{spec.number} {spec.title}".strip() if spec else notebook.name.capitalize(),
        track=spec.track if spec else "",
        minutes=spec.minutes if spec else None,
        path=f"{notebook.name}/{notebook.file.name}" if notebook.own_folder else notebook.file.name,
        status=result.status,
        message=result.message,
        executed=executed,
    )


def contents_html(pages: Sequence[Page], shown: Sequence[Page]) -> Html:
    counts = Counter(page.status for page in pages)
    tally = ", ".join(f"{counts[status]} {status}" for status in TONES)
    head = tag("tr", (tag("th", name) for name in ("Lesson", "Track", "Minutes", "Recorded")))
    return join(
        tag("h1", "hanglab: learn to debug torch.distributed and NCCL"),
        tag("p", ABOUT),
        table(head, (_row(page, page in shown) for page in pages)),
        aside(f"Every lesson checks its own outputs: {tally}."),
    )


def _row(page: Page, is_shown: bool) -> Html:
    trouble = (
        None if page.status == "passed" else [chip(page.status, TONES[page.status]), aside(page.message)]
    )
    cells: list[Content] = [
        tag("a", prose(page.title), href=f"pages/{page.file}" if is_shown else None),
        page.track,
        str(page.minutes or ""),
        (tag("span", page.executed, cls="quiet"), trouble),
    ]
    return tag("tr", (tag("td", content) for content in cells))
