import shutil
from pathlib import Path

import pytest

from hanglab.course.learner.progress import MANIFEST_FILE

OWN_LAB = Path(__file__).parent.parent / "fixtures" / "lab-format-1" / "21-sum-on-one-rank"


@pytest.fixture
def own_lab(tmp_path):
    """A copy of an instructor's lab, in a folder whose name needs care."""
    return shutil.copytree(OWN_LAB, tmp_path / "mes leçons" / OWN_LAB.name)


@pytest.fixture
def learners_lab(own_lab):
    (own_lab.parent / MANIFEST_FILE).write_text("{}")
    return own_lab


@pytest.fixture
def edit():
    def replace(file, old, new):
        text = file.read_text(encoding="utf-8")
        assert old in text
        file.write_text(text.replace(old, new, 1), encoding="utf-8")

    return replace
