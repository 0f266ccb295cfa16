import re
import runpy
from pathlib import Path

import pytest

from hanglab.course.catalog import installed_labs

DOCS = Path(__file__).parents[2] / "docs"


def test_the_notes_match_the_labs():
    wanted = runpy.run_path(str(DOCS / "generate_teaching_notes.py"))["page"](installed_labs())
    assert (DOCS / "teaching-notes.md").read_text(encoding="utf-8") == wanted, "run `make teaching-notes`"


@pytest.mark.parametrize("page", ["teaching.md", "course.md"])
def test_the_labs_that_a_page_names_exist(page):
    named = set(re.findall(r"`([0-9]{2}-[a-z-]+)`", (DOCS / page).read_text(encoding="utf-8")))
    assert named
    assert named <= {spec.folder.name for spec in installed_labs()}
