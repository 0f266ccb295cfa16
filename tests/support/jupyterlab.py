"""Reaches a JupyterLab server, and drives a notebook with the keys and menus that a learner uses."""

import json
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import expect

LIMIT = 60


def eventually(condition, limit=LIMIT):
    deadline = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < deadline, f"Still false after {limit} s."
        time.sleep(0.05)


@dataclass(frozen=True)
class Server:
    pid: int
    url: str
    token: str
    root: Path


def started_server(process, runtime, root):
    """Waits for an answer, since JupyterLab logs its address before it writes its details, or serves."""
    deadline = time.monotonic() + 2 * LIMIT
    while process.poll() is None and time.monotonic() < deadline:
        try:
            details = json.loads((runtime / f"jpserver-{process.pid}.json").read_text())
            get(f"{details['url']}api")
            return Server(process.pid, details["url"], details["token"], root)
        except (OSError, ValueError):
            time.sleep(0.1)
    raise AssertionError("JupyterLab did not start. Its output is among the test's.")


def get(address, token=None):
    request = urllib.request.Request(address, headers={"Authorization": f"token {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=LIMIT) as reply:
        return reply.geturl(), reply.read().decode()


class Notebook:
    def __init__(self, page, server, path):
        self.page = page
        self._sources = [
            "".join(cell["source"]) for cell in json.loads((server.root / path).read_text())["cells"]
        ]
        self._cells = page.locator(".jp-Notebook .jp-Cell")
        self._next = 0
        page.goto(f"{server.url}lab/tree/{path}?reset&token={server.token}")
        expect(self._cells.first).to_be_visible()
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("| Idle")

    def output(self, source):
        """Of the first cell that has the line `source`."""
        return self._cells.nth(self._position(source)).locator(".jp-OutputArea-output").first

    def scrolled_to(self, source):
        """The same output, once JupyterLab has drawn it. It draws only the cells that are in sight."""
        self._cells.nth(self._position(source)).scroll_into_view_if_needed()
        return self.output(source)

    def run_through(self, source):
        """Shift+Enter on every cell not yet run, up to the first that has the line `source`."""
        self._cells.nth(self._next).locator(".jp-InputPrompt").click()
        last = self._position(source)
        for position in range(self._next, last + 1):
            self.page.keyboard.press("Shift+Enter")
            self.page.locator(".jp-Notebook .jp-Cell.jp-mod-active").and_(
                self._cells.nth(position + 1)
            ).wait_for()
        self._next = last + 1
        return self.output(source)

    def choose(self, menu, *items):
        self.page.get_by_role("menuitem", name=menu, exact=True).click()
        for item in items:
            self.page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()

    def _position(self, source):
        return next(position for position, text in enumerate(self._sources) if source in text.splitlines())
