import shutil

import pytest

from hanglab import HanglabError
from hanglab.course.catalog import INSTALLED, find_lab, find_labs, shipped
from hanglab.course.learner.progress import MANIFEST_FILE

FIRST = INSTALLED / "01-rank-only-broadcast"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FIRST, tmp_path / "hanglab-labs" / FIRST.name)


@pytest.mark.parametrize("name", ["01", "1", 1, "rank-only-broadcast", FIRST.name, FIRST.name + "/", FIRST])
def test_a_lab_has_several_names(name):
    assert find_lab(name).folder == FIRST


@pytest.mark.parametrize("place", [".", "hanglab-labs", f"hanglab-labs/{FIRST.name}"])
def test_the_learners_copy_comes_first(copy, monkeypatch, place):
    monkeypatch.chdir(place)

    assert find_lab("01").folder == copy
    assert shipped(find_lab("01")).folder == FIRST


def test_the_learners_copy_is_found_from_anywhere_in_their_folder(copy, monkeypatch):
    (copy.parent / MANIFEST_FILE).touch()
    (copy.parent / "mystery" / "case-7").mkdir(parents=True)
    monkeypatch.chdir(copy.parent / "mystery" / "case-7")

    assert find_lab("01").folder == copy


def test_a_notebook_or_verify_started_above_the_learners_folder_leaves_it_alone(copy):
    assert find_lab("01", look_below=False).folder == FIRST
    assert [spec.folder for spec in find_labs("01")] == [FIRST]


def test_a_damaged_neighbour_does_not_matter(copy, monkeypatch):
    (copy.parent / "02-damaged").mkdir()
    (copy.parent / "02-damaged" / "lab.toml").write_text("=")
    monkeypatch.chdir(copy)

    assert find_lab("01").folder == copy


def test_a_folder_of_labs_stands_for_all_of_them(own_lab):
    second = shutil.copytree(own_lab, own_lab.with_name("unnumbered"))

    specs = find_labs(str(own_lab.parent))

    assert [(spec.number, spec.slug) for spec in specs] == [("21", "sum-on-one-rank"), ("", "unnumbered")]
    assert shipped(specs[1]).folder == second


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rank-only-brodcast", "Did you mean 'rank-only-broadcast'"),
        ("99", "There is no lab '99'"),
        ("", "There is no lab ''"),
        ("x" * 5000, "There is no lab"),
        (".", "it has no lab.toml"),
    ],
    ids=["misspelt", "number", "empty", "long", "folder"],
)
def test_an_unknown_lab_is_one_message(name, message):
    for find in (find_lab, find_labs):
        with pytest.raises(HanglabError, match=message):
            find(name)
