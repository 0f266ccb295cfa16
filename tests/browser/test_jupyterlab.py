"""A learner's first lab, in real JupyterLab."""

import json
import re

import nbformat
import psutil
from playwright.sync_api import expect

from support.jupyterlab import Notebook, eventually
from support.scenes import lone_broadcast

LAB = "01-rank-only-broadcast"
# The lab's own scripts end within a second or two, too soon to be sure of pressing Stop first.
TRAINS_FOR_EVER = """\
import os, pathlib, time
import torch, torch.distributed as dist

dist.init_process_group("gloo")
pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
while True:
    dist.all_reduce(torch.ones(1))
    time.sleep(0.1)
"""


def start_long_run(playground, folder):
    """Returns the workers, once the playground shows them at work."""
    playground.get_by_role("button", name="Run").click()
    expect(playground.get_by_role("columnheader", name="calls")).to_be_visible()
    eventually(lambda: len(list(folder.glob("*.pid"))) == 2)
    workers = [psutil.Process(int(file.stem)) for file in folder.glob("*.pid")]
    for file in folder.glob("*.pid"):
        file.unlink()
    expect(playground.get_by_role("row", name="rank 1")).to_contain_text("fixed.py:")
    return workers


def save_screenshot(page, top, path):
    """The picture in the README."""
    page.set_viewport_size({"width": 1280, "height": 1190})
    top.evaluate("top => { top.style.scrollMarginTop = '12px'; top.scrollIntoView(); }")
    page.screenshot(path=path)


def test_lab_1_from_prediction_to_kernel_restart(page, server, tmp_path):
    notebook = Notebook(page, server, f"{LAB}/lab.ipynb")

    prediction = notebook.run_through("lab.predict()")
    prediction.get_by_role("button", name="Both ranks wait").click()
    expect(prediction).to_contain_text("Right.")

    diagnosis = notebook.run_through("run.diagnosis()")
    expect(diagnosis).to_contain_text("collective-mismatch")
    expect(diagnosis).to_contain_text("dist.broadcast(")
    expect(page.get_by_text("Jupyter news")).to_have_count(0)
    expect(notebook.output("run.timeline()")).to_contain_text("first divergence")
    expect(notebook.output("run.waits()").locator("svg polygon")).to_have_count(2)

    playground = notebook.run_through("lab.playground()")
    playground.get_by_role("button", name="Run").click()
    expect(playground).to_contain_text("Root cause")
    save_screenshot(page, playground.locator(".banner"), tmp_path / "lab-01.png")

    playground.get_by_label("Have every rank call broadcast, with src=0").check()
    playground.get_by_role("button", name="Run").click()
    expect(playground).to_contain_text("Every rank exited 0 and the calls agreed.")
    expect(playground).to_contain_text("rank 1 after: [0.5, 1.0, 2.0, 2.0]")

    (server.root / LAB / "fixed.py").write_text(TRAINS_FOR_EVER)
    workers = start_long_run(playground, server.root / LAB)
    playground.get_by_role("button", name="Stop").click()
    expect(playground).to_contain_text("The job was stopped")
    assert psutil.wait_procs(workers, timeout=10)[1] == []

    workers = start_long_run(playground, server.root / LAB)
    notebook.choose("Kernel", "Restart Kernel…")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    # Far less than the lab's own time limit, which would end them too.
    assert psutil.wait_procs(workers, timeout=15)[1] == []
    notebook.wait_until_idle()


def test_the_server_needs_its_token_and_keeps_to_loopback(page, server):
    assert page.request.get(f"{server.url}api/contents").status == 403
    html = page.request.get(f"{server.url}lab?token={server.token}").text()
    config = json.loads(re.search(r'id="jupyter-config-data"[^>]*>(.*?)</script>', html, re.DOTALL)[1])
    assert config["extensionManager"]["can_install"] is False
    assert config["news"]["disabled"] is True
    sockets = psutil.Process(server.pid).net_connections()
    assert {end.ip for one in sockets for end in (one.laddr, one.raddr) if end} == {"127.0.0.1"}


def test_a_report_is_legible_in_an_untrusted_notebook(page, server):
    scene = lone_broadcast()
    scene.evidence.notes = ["It costs $5, or $6."]
    output = nbformat.v4.new_output("display_data", {"text/html": scene.run._repr_html_()})
    cell = nbformat.v4.new_code_cell("run", outputs=[output])
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), server.root / "untrusted.ipynb")
    report = Notebook(page, server, "untrusted.ipynb").output("run")
    expect(report).to_contain_text("Root cause")
    expect(report.locator("style, svg")).to_have_count(0)
    seen = report.inner_text()
    for words in (
        "first divergence",
        "■ blocked in broadcast",
        "Rank 0 waits for rank 1",
        "costs $5, or $6.",
    ):
        assert words in seen
    assert "rank 0 (suspect)" not in seen, "The drawing's labels show without the drawing."
