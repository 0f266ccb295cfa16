import json
import shutil

import pytest

import hanglab
from hanglab.course import catalog
from hanglab.course.learner.workspace import Changes, reset, set_up
from support.classroom import FIXTURES, LAB, SLUG, command, learner, record_grade, solve
from support.scenes import Parsed


@pytest.fixture
def source(tmp_path):
    """Installed labs that a test can upgrade."""
    folder = tmp_path / "installed"
    for name in ("lab.ipynb", "broken.py", "exercise.py", "solution.py", "grader.py", "__pycache__/x.pyc"):
        write(folder / "01-first" / name, "old\n")
    write(folder / "mystery" / "lab.ipynb", "old\n")
    write(folder / "index.ipynb", "old\n")
    return folder


@pytest.fixture
def root(tmp_path, source):
    set_up(tmp_path / "mine", source=source)
    return tmp_path / "mine"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def files_in(folder):
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def test_a_new_folder_gets_everything_but_graders_and_litter(root):
    lab = {f"01-first/{name}" for name in ("lab.ipynb", "broken.py", "exercise.py", "solution.py")}
    assert files_in(root) == lab | {"mystery/lab.ipynb", "index.ipynb", "hanglab-manifest.json"}


def test_an_upgrade_adds_and_updates_but_never_overwrites_an_edit(root, source):
    write(root / "01-first/exercise.py", "mine\n")
    write(root / "01-first/lab.ipynb", "mine\n")
    write(root / "02-second/notes.txt", "mine\n")
    for name in ("01-first/exercise.py", "01-first/broken.py", "02-second/lab.ipynb", "02-second/notes.txt"):
        write(source / name, "new\n")
    outdated = ["01-first/exercise.py", "02-second/notes.txt"]
    assert set_up(root, source=source) == Changes(
        added=["02-second/lab.ipynb"], updated=["01-first/broken.py"], outdated=outdated
    )
    assert set_up(root, source=source) == Changes(outdated=outdated)
    assert {(root / name).read_text() for name in [*outdated, "01-first/lab.ipynb"]} == {"mine\n"}
    assert (root / "01-first/broken.py").read_text() == "new\n"


def test_leaving_out_solutions_is_remembered_until_undone(root, source):
    assert set_up(root, solutions=False, source=source).removed == ["01-first/solution.py"]
    set_up(root, source=source)
    reset(root, "1", source=source)
    assert "01-first/solution.py" not in files_in(root)
    assert set_up(root, solutions=True, source=source).added == ["01-first/solution.py"]


def test_an_edited_solution_is_not_removed(root, source):
    write(root / "01-first/solution.py", "mine\n")
    assert set_up(root, solutions=False, source=source).left_over == ["01-first/solution.py"]
    assert (root / "01-first/solution.py").read_text() == "mine\n"


def test_a_version_1_manifest_opens(tmp_path, source):
    write(tmp_path / "old/01-first/broken.py", "old\n")
    shutil.copy(FIXTURES / "manifest-v1.json", tmp_path / "old/hanglab-manifest.json")
    write(source / "01-first/broken.py", "new\n")
    changes = set_up(tmp_path / "old", source=source)
    assert changes.updated == ["01-first/broken.py"]
    assert "01-first/solution.py" not in changes.added


@pytest.mark.parametrize("text", ["{", "[]", '{"schema": 1, "solutions": true, "files": {"../other": "0"}}'])
def test_a_damaged_manifest_is_refused_and_kept(root, source, text):
    (root / "hanglab-manifest.json").write_text(text)
    with pytest.raises(hanglab.HanglabError, match=r"hanglab-manifest\.json is damaged"):
        set_up(root, source=source)
    assert (root / "hanglab-manifest.json").read_text() == text


def test_each_reset_keeps_its_own_copy(root, source):
    write(root / "01-first/notes.txt", "notes\n")
    backups = []
    for attempt in ("first\n", "second\n"):
        write(root / "01-first/exercise.py", attempt)
        backups.append(reset(root, "first", source=source)[1])
    assert [(backup / "exercise.py").read_text() for backup in backups] == ["first\n", "second\n"]
    assert (root / "01-first/exercise.py").read_text() == "old\n"
    assert (root / "01-first/notes.txt").read_text() == "notes\n"
    assert reset(root, "mystery", source=source) == (root / "mystery", None)


def test_reset_says_where_the_copy_is_even_if_progress_cannot_be_read(tmp_path, capsys):
    learner(tmp_path).file.write_text('{"schema": 2}')
    solve(tmp_path)
    output = command(capsys, "reset", "1", "--dir", tmp_path)
    assert output.status == 0
    assert f"backups/{LAB}-1" in output.out
    assert "progress was not saved" in output.err


def test_reset_does_not_begin_a_lab(tmp_path):
    progress = learner(tmp_path)
    reset(tmp_path, "1")
    assert progress.read() == {}


def test_start_list_and_reset_work_from_beside_the_folder_and_inside_it(tmp_path, monkeypatch, capsys):
    def state():
        assert command(capsys, "list", "--json", tmp_path / "list.json").status == 0
        return {lab["lab"]: lab["state"] for lab in json.loads((tmp_path / "list.json").read_text())["labs"]}[
            SLUG
        ]

    monkeypatch.chdir(tmp_path)
    assert state() is None
    assert "Other notebooks: index.ipynb" in command(capsys, "list").out
    assert command(capsys, "start", "--copy-only").status == 0
    assert state() == "not-started"
    root = tmp_path / "hanglab-labs"
    record_grade(learner(root), "passed", solve(root))
    assert state() == "passed"

    monkeypatch.chdir(root / LAB)
    assert f"{root}: nothing new" in command(capsys, "start", "--copy-only").out
    (root / LAB / "lab.toml").write_text("not TOML")
    assert f"backups/{LAB}-1" in command(capsys, "reset", "1").out
    assert state() == "started"
    assert catalog.find_lab("1").folder == root / LAB


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["start", "file", "--copy-only"], "file is not a folder"),
        (["start", "file/below", "--copy-only"], "Can't write the labs to file/below"),
        (["start", catalog.INSTALLED, "--copy-only"], "among hanglab's own labs"),
        (["reset", "1"], "no folder of labs here"),
        (["reset", "rank-only-broadcst", "--dir", "mine"], f"Did you mean '{SLUG}'?"),
        (["list", "--dir", "."], "not a learner's folder"),
    ],
)
def test_bad_requests_get_one_message(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    learner(tmp_path / "mine")
    output = command(capsys, *arguments)
    assert output.status == 2
    assert message in output.err


def test_the_course_map_links_every_lab_and_symptom_and_shows_progress(tmp_path, monkeypatch):
    record_grade(learner(tmp_path), "passed", solve(tmp_path))
    monkeypatch.chdir(tmp_path)
    page = Parsed(hanglab.course_map()._repr_html_())
    specs = catalog.installed_labs()
    assert {link["href"] for link in page.named("a")} == {f"{spec.folder.name}/lab.ipynb" for spec in specs}
    assert all(symptom.replace("`", "") in page.text for spec in specs for symptom in spec.symptoms)
    assert f"1 of {len(specs)} lab" in page.text
    assert "not started" in page.text


def test_the_course_map_has_no_progress_column_where_none_is_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "not started" not in Parsed(hanglab.course_map()._repr_html_()).text
