"""Exit status 0 says that what was asked for was compared, and that nothing new failed."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest
from support import case, command, kernel_file, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import load_case, save_case

RIGHT = "def relu(input): return np.maximum(input, input.dtype.type(0))\n"
WRONG = "def relu(input): return -input\n"
REFUSES = "def relu(input): raise NotImplementedError('not today')\n"
ONLY_EMPTY = """
def relu(input):
    if input.size:
        raise NotImplementedError("only empty tensors")
    return input
"""
CACHES = """
cache = {}
def relu(input):
    return cache.setdefault((input.shape, input.dtype), np.maximum(input, input.dtype.type(0)))
"""
WEARS_OUT = """
import ctypes
calls = []
def relu(input):
    calls.append(1)
    if len(calls) > 100:
        ctypes.string_at(0)
    return np.maximum(input, input.dtype.type(0))
"""
GLITCHES = """
import os
def relu(input):
    # Each glitch happens once, whichever worker meets it.
    left = os.listdir("glitches")
    if left and input.size and np.abs(input).max() < 100:
        if not os.path.exists(seen := f"seen-{input.shape}"):
            open(seen, "w").close()
            os.remove("glitches/" + left[0])
            return input - 1
    return np.maximum(input, input.dtype.type(0))
"""


def run(folder, source, *options, cases=60):
    fixed = "--cases", cases, "--seed", 1, "--workers", 1
    return ulpfuzz("run", "--backends", kernel_file(folder, source), *fixed, *options, cwd=folder)


def test_a_result_cached_by_shape_is_a_finding_with_its_earlier_call(tmp_path):
    done = run(tmp_path, CACHES)
    (finding,) = (f for f in done.findings if f["kind"] == "wrong")
    assert (done.status, finding["triggers"][0]) == (1, "earlier calls")
    shrunk = load_case(done.out / finding["case"])
    assert (shrunk.size, [(call.size, call.repeats) for call in shrunk.after]) == (1, [(1, 1)])
    assert run_without_ulpfuzz(done.out / finding["repro"]).returncode == 1


def test_a_crash_after_100_calls_is_a_finding_with_those_calls(tmp_path):
    done = run(tmp_path, WEARS_OUT, cases=150)
    (finding,) = done.findings
    assert (done.status, finding["kind"], finding["reproduced"]) == (1, "crash", True)
    assert [call.repeats for call in load_case(done.out / finding["case"]).after] == [100]


@pytest.mark.parametrize(("glitches", "status"), [(0, 0), (1, 3), (6, 3)])
def test_a_failure_that_never_recurs_does_not_end_in_0(tmp_path, glitches, status):
    (tmp_path / "glitches").mkdir()
    for number in range(glitches):
        (tmp_path / "glitches" / str(number)).touch()
    done = run(tmp_path, GLITCHES, "--dtypes", "float32", cases=40)
    assert (done.status, done.findings) == (status, [])
    # The experiments on one glitch may use up another.
    assert min(glitches, 3) <= len(done.summary["unconfirmed"]) <= glitches
    assert ("did not recur" in done.stderr) == bool(status)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (RIGHT + "def relu_backward(grad, input): return grad", "grad_output"),
        ("def softmax(input, axis): return input", "dim"),
    ],
)
def test_a_signature_that_can_never_be_called_exits_2(tmp_path, source, expected):
    done = run(tmp_path, source)
    assert (done.status, expected in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("source", "meant"),
    [
        ("def relu_bwd(grad_output, input): return grad_output", "relu_backward"),
        ("def sofmax(input, dim): return input", "softmax"),
    ],
)
def test_a_near_miss_of_a_name_gets_a_warning_and_exits_3(tmp_path, source, meant):
    done = run(tmp_path, RIGHT + source, cases=6)
    assert done.status == 3
    assert done.stderr.startswith("warning:")
    assert meant in done.stderr
    assert run(tmp_path, RIGHT + source.replace("def ", "def _"), cases=6).status == 0


def test_a_backward_that_returns_no_gradient_fails(tmp_path):
    done = run(tmp_path, RIGHT + "def relu_backward(grad_output, input): return {}")
    assert (done.status, [finding["kind"] for finding in done.findings]) == (1, ["error"])


def test_an_op_that_no_backend_runs_exits_3(tmp_path):
    done = run(tmp_path, RIGHT, "--ops", "relu,softmax")
    assert (done.status, done.summary["complete"]) == (3, False)
    assert "--ops softmax: no kernel file has that function" in done.stderr


def test_a_kernel_file_that_compared_nothing_beside_another_exits_3(tmp_path):
    done = run(tmp_path, RIGHT, "--backends", kernel_file(tmp_path, REFUSES, "idle"))
    assert done.status == 3
    assert "idle: no case was compared" in done.stderr
    assert "not today" in done.stderr
    assert "not today" in done.stdout


def test_a_kernel_that_takes_only_empty_tensors_exits_3(tmp_path):
    done = run(tmp_path, ONLY_EMPTY, cases=300)
    assert (done.status, done.summary["backends"]["mine"]["compared"] > 0) == (3, True)
    assert "only empty tensors" in done.stderr


def test_a_run_whose_imports_ate_its_time_exits_3_and_says_so(tmp_path):
    slow = kernel_file(tmp_path, "import time\ntime.sleep(600)\n" + RIGHT)
    done = ulpfuzz("run", "--backends", slow, "--time", "1s", "--workers", 1, cwd=tmp_path)
    assert done.status == 3
    assert "nothing was explored: importing the backends took all" in done.stderr


def test_repeated_list_flags_add_up(tmp_path):
    others = "--backends", kernel_file(tmp_path, RIGHT + "def neg(input): return -input", "ok")
    ops, dtypes = ("--ops", "relu", "--ops", "neg"), ("--dtypes", "int32", "--dtypes", "float32")
    done = run(tmp_path, WRONG, *others, *ops, *dtypes, "--fail-on", "wrong", "--fail-on", "hang")
    assert (done.status, list(done.summary["backends"])) == (1, ["mine", "ok"])
    cells = json.loads((done.out / "coverage.json").read_text())["cells"]
    assert {cell["op"] for cell in cells} == {"relu", "neg"}
    assert {cell["dtype"] for cell in cells} == {"int32", "float32"}


@pytest.mark.parametrize("table", ['[tool."ulpfuzz"]', "[tool.UlpFuzz]", "[ tool . ulpfuzz ]"])
def test_the_table_of_a_project_is_found_however_it_is_spelt(tmp_path, table):
    save_case(case("relu", input=[1, 2]), tmp_path / "case.json")
    kernel_file(tmp_path, WRONG)
    (tmp_path / "pyproject.toml").write_text(f'{table}\nbackends = ["mine.py"]\n')
    assert ulpfuzz("replay", "case.json", cwd=tmp_path).verdicts == {("case", "mine"): "wrong"}


def test_toml_that_is_nested_too_deeply_is_refused(tmp_path):
    (tmp_path / "ulpfuzz.toml").write_text("ops = " + "[" * 5000 + "]" * 5000)
    done = ulpfuzz("run", cwd=tmp_path)
    assert (done.status, "nested too deeply" in done.stderr) == (2, True)


def test_replay_says_what_was_not_decided(tmp_path):
    save_case(case("sqrt", input=[-1.0], grad=[1.0]), tmp_path / "case.json")
    done = ulpfuzz("replay", "case.json", "--backends", "naive", cwd=tmp_path)
    assert "not decided: grad_input" in done.stdout
    assert done.summary["results"][0]["undecided"] == ["grad_input"]


@contextmanager
def long_run(folder):
    options = "--time", "1h", "--workers", 1, "--out", "out"
    line = command("run", "--backends", kernel_file(folder, RIGHT), *options)
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("Seed")
            yield
        finally:
            process.send_signal(signal.SIGKILL)


def test_a_reused_folder_takes_one_run_at_a_time_and_keeps_no_earlier_green(tmp_path):
    assert run(tmp_path, RIGHT, cases=3).status == 0
    with long_run(tmp_path):
        second = run(tmp_path, RIGHT, cases=3)
    assert (second.status, "another run is writing there" in second.stderr) == (2, True)
    assert "<error" in (second.out / "junit.xml").read_text()
    assert "incomplete" in (second.out / "summary.md").read_text()
    assert not (second.out / "report.html").exists()
    assert run(tmp_path, RIGHT, cases=3).status == 0
