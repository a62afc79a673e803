"""What an output folder held before a command is still there after it."""

import json
import shutil
import stat

import pytest
from support import DATA, case, kernel_file, ulpfuzz

from ulpfuzz import save_case
from ulpfuzz.files.folder import Folder
from ulpfuzz.files.reports import MARKS

WRONG = "def neg(input):\n    return input.copy()\n"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def replay(folder, *options):
    return ulpfuzz("replay", "neg.json", "--backends", "mine.py", *options, cwd=folder)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    kernel_file(folder, WRONG)
    save_case(case("neg", input=[1, 2]), folder / "neg.json")
    assert replay(folder).status == 1
    return folder


@pytest.fixture
def used(first_run, tmp_path):
    """A folder in which `out` holds a run with one finding."""
    return shutil.copytree(first_run, tmp_path / "used")


@pytest.mark.parametrize(
    "line",
    [
        "run --backends broken.py --cases 5",
        "replay neg.json --backends broken.py",
        "shrink neg.json --backends broken.py",
        "determinism neg.json --backends broken.py",
        "determinism missing.json --backends mine.py",
        "sweep --backends broken.py --out out",
        "compare neg.json --old no-such-python --new no-such-python",
        "run --backends mine.py --cases 5 --scheduler nonsense://",
        "model check broken.py:build --backends mine.py --out out",
    ],
)
def test_a_refused_command_leaves_the_earlier_run_as_it_was(used, line):
    kernel_file(used, "def neg(input) return", "broken")
    before = contents(used / "out")
    done = ulpfuzz(*line.split(), cwd=used)
    assert done.status == 2, done.stderr
    assert contents(used / "out") == before


def test_a_refused_run_in_a_new_folder_says_that_it_is_incomplete(tmp_path):
    done = ulpfuzz(
        "run", "--backends", kernel_file(tmp_path, "def neg(input) return"), cwd=tmp_path
    )
    assert (done.status, done.summary["complete"]) == (2, False)


@pytest.mark.parametrize("name", MARKS)
def test_a_file_of_another_tool_is_not_replaced(used, name):
    (used / "out" / name).write_text('{"meta": {"format": 3}, "files": {"cells": {}}}')
    before = contents(used / "out")
    done = replay(used)
    assert (done.status, f"out/{name}: ulpfuzz did not write this" in done.stderr) == (2, True)
    assert contents(used / "out") == before


def test_merge_does_not_replace_a_file_of_another_tool(used):
    (used / "all").mkdir()
    (used / "all" / "junit.xml").write_text("<testsuites name='pytest tests'/>")
    assert ulpfuzz("merge", "out", "--out", "all", cwd=used).status == 2
    assert contents(used / "all") == {"junit.xml": b"<testsuites name='pytest tests'/>"}


def test_a_folder_is_used_again_and_keeps_the_earlier_summary(used):
    (used / "out" / "notes.txt").write_text("mine")
    earlier = (used / "out" / "summary.json").read_bytes()
    kernel_file(used, "def neg(input):\n    return -input\n")
    done = replay(used)
    assert (done.status, done.findings) == (0, [])
    assert (done.out / "summary.earlier.json").read_bytes() == earlier
    assert (done.out / "notes.txt").read_text() == "mine"
    assert ulpfuzz("replay", "out", "--backends", "mine.py", cwd=used).status == 0


def test_a_folder_of_the_first_release_is_used_again(used):
    shutil.copytree(DATA / "run_format1", used / "old")
    assert replay(used, "--out", "old").status == 1
    kept = json.loads((used / "old" / "summary.earlier.json").read_text())
    assert kept == json.loads((DATA / "run_format1" / "summary.json").read_text())


def test_a_report_keeps_its_mode_and_its_link(used):
    page, published = used / "out" / "report.html", used / "published.html"
    page.rename(published).chmod(0o600)
    page.symlink_to(published)
    kernel_file(used, "def neg(input):\n    return -input\n")
    assert replay(used).status == 0
    assert page.is_symlink() and "nothing new" in published.read_text()
    assert stat.S_IMODE(published.stat().st_mode) == 0o600


def test_merging_again_keeps_an_edited_draft(used):
    assert ulpfuzz("merge", "out", "--out", "all", cwd=used).status == 1
    (draft,) = used.glob("all/findings/*/issue.md")
    draft.write_text("my own words")
    for _ in range(2):
        assert ulpfuzz("merge", "out", "--out", "all", cwd=used).status == 1
    assert [path.read_text() for path in draft.parent.glob("*.earlier*")] == ["my own words"]


def test_a_file_that_is_edited_while_the_run_lasts_is_kept(tmp_path):
    folder, file = Folder(tmp_path), tmp_path / "findings" / "id" / "case.json"
    folder.write_case("id", case("neg", input=[1]))
    folder.write_case("id", case("neg", input=[2]))
    file.write_text("edited")
    folder.write_case("id", case("neg", input=[3]))
    assert [path.read_text() for path in file.parent.glob("*.earlier*")] == ["edited"]


def test_a_case_that_a_finding_links_to_is_not_changed(tmp_path):
    file, own = tmp_path / "findings" / "id" / "case.json", tmp_path / "own.json"
    own.write_text("mine")
    file.parent.mkdir(parents=True)
    file.symlink_to(own)
    Folder(tmp_path).write_case("id", case("neg", input=[1]))
    assert (own.read_text(), json.loads(file.read_text())["op"]) == ("mine", "neg")
