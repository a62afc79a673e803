"""What a run leaves for the next one, and what becomes of a store that is not as it should be."""

import json
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime

import pytest
from support import DATA, command, kernel_file, ulpfuzz

WRONG = "def neg(input): return input.copy()"
RIGHT = "def neg(input): return -input"
OPTIONS = "--cases", 20, "--dtypes", "int32", "--workers", 1, "--seed", 1


def night(folder, source, *options):
    backend = kernel_file(folder, source)
    return ulpfuzz(
        "run", "--backends", backend, *OPTIONS, *options, "--history", "h.db", cwd=folder
    )


def history(folder, name="h.db"):
    done = ulpfuzz("history", "--json", name, cwd=folder)
    assert done.status == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.slow
def test_a_fault_is_new_then_gone_then_back_and_keeps_its_first_date(tmp_path):
    first = night(tmp_path, WRONG).summary
    (finding,) = first["findings"]
    name = finding["group"]
    assert first["history"]["new"] == [name]
    assert datetime.fromisoformat(first["started"]) <= datetime.fromisoformat(finding["first_seen"])
    again = night(tmp_path, WRONG)
    assert (again.status, again.summary["history"]["new"]) == (1, [])
    mended = night(tmp_path, RIGHT)
    assert (mended.status, mended.summary["history"]["gone"]) == (0, [name])
    assert f"Gone: {name}." in mended.stdout
    assert history(tmp_path)["faults"][0]["status"] == "fixed"
    back = night(tmp_path, WRONG)
    assert (back.status, back.summary["history"]["returned"]) == (1, [name])
    assert back.findings[0]["first_seen"] == finding["first_seen"]
    page = (back.out / "report.html").read_text()
    assert f"Came back: {name}." in page and '<select id="status">' in page
    stored = history(tmp_path)
    (fault,) = stored["faults"]
    assert fault["first_seen"] == finding["first_seen"] < fault["last_seen"]
    assert [(run["cases"], run["faults"]) for run in stored["runs"]] == [
        (20, count) for count in (1, 1, 0, 1)
    ]
    assert name in ulpfuzz("history", "h.db", cwd=tmp_path).stdout


def test_a_run_goes_on_where_the_last_one_stopped(tmp_path):
    source = (
        "def neg(input):\n    print(input.tobytes(), file=open('seen', 'a'))\n    return -input"
    )
    seen = []
    for _ in range(2):
        night(tmp_path, source)
        seen.append((tmp_path / "seen").read_text())
        (tmp_path / "seen").unlink()
    assert seen[0] != seen[1]


def test_a_corpus_holds_the_history_unless_another_is_named(tmp_path):
    backend = kernel_file(tmp_path, WRONG)
    ulpfuzz("run", "--backends", backend, *OPTIONS, "--corpus", "corpus", cwd=tmp_path)
    assert len(history(tmp_path, "corpus/history.sqlite")["faults"]) == 1
    with closing(sqlite3.connect(tmp_path / "corpus" / "history.sqlite")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.fixture
def stored(tmp_path):
    return shutil.copy(DATA / "history_format1.sqlite", tmp_path / "h.db")


def test_a_history_of_format_1_opens_whole_and_says_which_version_changed(tmp_path, stored):
    (fault,) = history(tmp_path)["faults"]
    assert (fault["op"], fault["first_seen"][:10]) == ("neg", "2026-12-31")
    with closing(sqlite3.connect(stored)) as db, db:
        db.execute("""UPDATE runs SET versions = '{"mine": "mine 1.0"}'""")
    done = night(tmp_path, WRONG)
    assert done.findings[0]["first_seen"] == fault["first_seen"]
    assert done.summary["history"]["versions"]["mine"]["old"] == "mine 1.0"


def _run_sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return change


DAMAGE = {
    "text": (lambda path: path.write_text("My notes.\n" * 50), "no history at all"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:9000]), "damaged"),
    "overwritten": (
        lambda path: path.write_bytes((old := path.read_bytes())[:8192].ljust(len(old), b"\xff")),
        "damaged",
    ),
    "newer": (_run_sql("PRAGMA user_version = 2"), "its format is 2"),
    "another's": (_run_sql("PRAGMA application_id = 0"), "another program"),
    "a table less": (_run_sql("DROP TABLE faults"), "damaged"),
    "edited": (_run_sql("UPDATE faults SET example = '{}'"), "damaged"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_or_newer_history_is_refused_and_left_as_it_is(tmp_path, stored, name):
    spoil, message = DAMAGE[name]
    spoil(stored)
    before = stored.read_bytes()
    for done in (night(tmp_path, WRONG), ulpfuzz("history", "h.db", cwd=tmp_path)):
        assert (done.status, message in done.stderr) == (2, True), done.stderr
    assert stored.read_bytes() == before


def test_asking_for_a_history_that_does_not_exist_makes_none(tmp_path):
    assert ulpfuzz("history", "h.db", cwd=tmp_path).status == 2
    assert not list(tmp_path.iterdir())


def line(folder, source, name, *options):
    backend = kernel_file(folder, source, name)
    return command("run", "--backends", backend, "--history", "h.db", "--out", name, *options)


@pytest.mark.slow
def test_runs_at_once_lose_nothing(tmp_path):
    names = ["one", "three", "two"]
    runs = [subprocess.Popen(line(tmp_path, WRONG, own, *OPTIONS), cwd=tmp_path) for own in names]
    assert [run.wait() for run in runs] == [1, 1, 1]
    stored = history(tmp_path)
    assert (sorted(fault["backend"] for fault in stored["faults"]), len(stored["runs"])) == (
        names,
        3,
    )


@pytest.mark.slow
def test_a_fault_is_stored_while_the_run_lasts_and_outlives_a_kill(tmp_path):
    words = line(tmp_path, WRONG, "mine", "--time", "1h", "--workers", 1, "--dtypes", "int32")
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as run:
        next(text for text in run.stdout if text.startswith("wrong"))
        while not history(tmp_path)["faults"]:
            assert run.poll() is None
        run.kill()
    stored = history(tmp_path)
    assert [fault["op"] for fault in stored["faults"]] == ["neg"]
    assert not stored["runs"][0]["complete"]


def test_a_full_disk_ends_the_run_and_leaves_the_history_whole(tmp_path, stored):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (34_000, 34_000))

    before = history(tmp_path)["faults"]
    done = subprocess.run(
        line(tmp_path, WRONG, "other", *OPTIONS),
        cwd=tmp_path,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=small_files_only,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot write to h.db" in done.stderr) == (3, True), done.stderr
    assert history(tmp_path)["faults"][:1] == before
