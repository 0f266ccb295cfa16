"""Checks the static edition as a reader meets it: its links lead somewhere, and its pictures have words."""

from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class _Page(HTMLParser):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self.links: list[str] = []
        self.anchors: set[str] = set()
        self.wordless = 0
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self.anchors.add(unquote(given.get("id", "")))
        if tag == "a" and "href" in given:
            self.links.append(given["href"])
        if tag in ("img", "svg") and not (given.get("alt") or given.get("aria-label")):
            self.wordless += 1


def site_problems(out: Path) -> dict[str, list[str]]:
    """By the name of each page's notebook. Links to other sites are not followed."""
    pages = {file.resolve(): _Page(file) for file in (out / "index.html", *out.glob("pages/*.html"))}
    problems: dict[str, list[str]] = {}
    for file, page in pages.items():
        found = ["a picture with no alt text"] * bool(page.wordless)
        for link in page.links:
            parts = urlsplit(link)
            target = pages.get((file.parent / unquote(parts.path)).resolve() if parts.path else file)
            if not (parts.scheme or parts.netloc) and not (
                target and unquote(parts.fragment) in target.anchors
            ):
                found.append(f"a broken link to {link}")
        if found:
            problems.setdefault(file.stem, []).extend(found)
    return problems
