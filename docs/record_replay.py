"""Runs lab 1, and records its replay as docs/images/replay.gif. Needs Chromium."""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import hanglab
from hanglab.views.view import page

MOMENT_MS = 1800


def main() -> None:
    run = hanglab.lab("01", device="cpu").run("broken")
    frames = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 980, "height": 720})
        tab.set_content(page("Replay", run.replay().html))
        replay = tab.locator("hanglab-replay")
        for _ in range(int(replay.get_by_role("slider").get_attribute("max") or 0)):
            frames.append(Image.open(io.BytesIO(replay.screenshot())))
            replay.get_by_role("button", name="Step").click()
    durations = [MOMENT_MS] * (len(frames) - 1) + [3 * MOMENT_MS]
    target = Path(__file__).with_name("images") / "replay.gif"
    frames[0].save(target, save_all=True, append_images=frames[1:], duration=durations, loop=0)


if __name__ == "__main__":
    main()
