"""Runs that are stopped, starved or share their files."""

import json
import os
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import command, kernel_file, ulpfuzz

from ulpfuzz import load_case
from ulpfuzz.files.corpus import write_beside

FAULTY = """
import os, time
def relu(input):
    open(f"worker-{os.getpid()}", "w").close()
    if os.path.exists("hang"):
        open("hanging", "w").close()
        time.sleep(1000)
    return -input
"""


def eventually(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def whole_findings(out):
    assert not list(out.rglob(".*"))
    summary = json.loads((out / "summary.json").read_text())
    return [load_case(out / finding["case"]) for finding in summary["findings"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_loses_no_finding_and_leaves_no_worker(tmp_path, number):
    options = "--time", "1h", "--timeout", "1h", "--workers", 1, "--seed", 1, "--out", "out"
    arguments = command("run", "--backends", kernel_file(tmp_path, FAULTY), *options)
    with subprocess.Popen(
        arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            next(line for line in run.stdout if line.startswith("wrong"))
            (tmp_path / "hang").touch()
            eventually((tmp_path / "hanging").exists)
            os.killpg(run.pid, number)
            run.communicate(timeout=60)
        finally:
            run.kill()
    assert whole_findings(tmp_path / "out")
    workers = [path.name.removeprefix("worker-") for path in tmp_path.glob("worker-*")]
    eventually(lambda: not any(map(alive, workers)))
    if number != signal.SIGKILL:
        assert run.returncode == 3
        assert "incomplete" in (tmp_path / "out" / "report.html").read_text()


def test_a_disk_that_takes_no_more_ends_the_run_with_whole_files(tmp_path):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    options = "--cases", 20, "--workers", 1, "--seed", 1, "--dtypes", "float32", "--out", "out"
    arguments = command("run", "--backends", kernel_file(tmp_path, FAULTY), *options)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        arguments,
        cwd=tmp_path,
        env=environment,
        preexec_fn=small_files_only,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "cannot write to out" in done.stderr) == (3, True)
    assert whole_findings(tmp_path / "out")
    assert not (tmp_path / "out" / "report.html").exists()


def test_a_leaking_worker_is_replaced_before_it_is_blamed(tmp_path):
    source = (
        "leak = []\ndef abs(input):\n    leak.append(np.ones(1 << 21))\n    return np.abs(input)"
    )
    options = "--cases", 60, "--workers", 1, "--seed", 1, "--max-memory", 0.3, "--dtypes", "float32"
    done = ulpfuzz("run", "--backends", kernel_file(tmp_path, source), *options, cwd=tmp_path)
    assert (done.status, done.findings, done.summary["unconfirmed"]) == (0, [], [])


def test_writers_that_share_a_corpus_lose_nothing(tmp_path):
    contents = [str(number % 40).encode() for number in range(80)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda content: write_beside(tmp_path / "a.json", content), contents))
    assert sorted(path.read_bytes() for path in tmp_path.iterdir()) == sorted(set(contents))


def test_two_nights_in_ci_draw_different_cases(tmp_path):
    source = (
        "def abs(input):\n    print(input.shape, file=open('seen', 'a'))\n    return np.abs(input)"
    )
    seen = []
    for _ in range(2):
        options = "--backends", kernel_file(tmp_path, source), "--cases", 40, "--workers", 1
        done = ulpfuzz("run", *options, cwd=tmp_path, env={"CI": "true"})
        assert f"Seed {done.summary['seed']}" in done.stdout
        seen.append((tmp_path / "seen").read_text())
        (tmp_path / "seen").unlink()
    assert seen[0] != seen[1]


KILLING = """
import os, psutil
def relu(input):
    if {always} or not os.path.exists("killed"):
        open("killed", "w").close()
        [psutil.Process(), *psutil.Process().parents()][{generation}].kill()
    return np.maximum(input, 0)
"""


@pytest.mark.parametrize("generation", [0, 1, 2], ids=["worker", "fork server", "searcher"])
def test_a_run_goes_on_when_one_of_its_processes_is_killed(tmp_path, generation):
    kernel = kernel_file(tmp_path, KILLING.format(always=False, generation=generation))
    options = "--cases", 30, "--workers", 1, "--dtypes", "float32", "--seed", 1
    done = ulpfuzz("run", "--backends", kernel, *options, cwd=tmp_path)
    assert (done.status, done.summary["cases"], done.summary["unconfirmed"]) == (0, 30, [])
    assert (tmp_path / "killed").exists()


def test_a_case_that_kills_every_searcher_ends_the_run(tmp_path):
    kernel = kernel_file(tmp_path, KILLING.format(always=True, generation=2))
    done = ulpfuzz("run", "--backends", kernel, "--cases", 2, cwd=tmp_path)
    assert done.status == 3 and done.stderr.count("another goes on") == 3
