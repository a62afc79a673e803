"""Confirming and shrinking one failure."""

import itertools

import numpy as np
from support import case, cycle, kernel_file, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import check, reference, save_case, shrink
from ulpfuzz.campaign.local import run_inline
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.store import Store
from ulpfuzz.commands.harness import Harness
from ulpfuzz.files.settings import Settings
from ulpfuzz.reference import activation

FLAKY = """
import random
rng = random.Random(0)
def relu(input):
    result = np.maximum(input, 0)
    return result + 1 if input.size > 2 and rng.random() < 0.2 else result
"""


def test_a_passing_case_does_not_shrink():
    assert shrink(case("relu", input=[1]), "aten") is None


def test_shrinking_reaches_the_threshold_and_names_the_triggers(tmp_path):
    source = "def relu(input): return input.clip(0) + (input.size >= 64 and input.itemsize == 8)"
    big = case("relu", input=cycle((7, 300), np.arange(-5, 6), "float64", strides=(1, 7)))
    small = shrink(big, kernel_file(tmp_path, source))
    assert (small.verdict, small.case.size) == ("wrong", 64)
    assert small.case.inputs["input"].layout == "contiguous"
    assert set(small.triggers) == {"dtype=float64", "size"}


def test_an_extremal_failure_tries_ordinary_values_first(tmp_path):
    backend, problem = (
        kernel_file(tmp_path, "def relu(input): return -input"),
        case("relu", input=[np.inf]),
    )
    assert check(problem, [backend])[0].verdict == "extremal"
    assert shrink(problem, backend).verdict == "wrong"


def test_a_crash_met_while_shrinking_is_a_finding_of_its_own(tmp_path):
    source = "import os\ndef relu(input): return os.abort() if input.size == 1 else -input"
    save_case(case("relu", input=[1, 2, 3]), tmp_path / "case.json")
    done = ulpfuzz("shrink", "case.json", "--backends", kernel_file(tmp_path, source), cwd=tmp_path)
    assert [(f["kind"], f["elements"]) for f in done.findings] == [("crash", 1), ("wrong", 2)]


def test_a_flaky_failure_is_shrunk_with_repeats_and_its_repro_loops(tmp_path):
    options = "--cases", 100, "--seed", 1, "--workers", 1, "--dtypes", "float32"
    done = ulpfuzz("run", "--backends", kernel_file(tmp_path, FLAKY), *options, cwd=tmp_path)
    (finding,) = done.findings
    assert (finding["kind"], finding["reproduced"]) == ("wrong", True)
    assert finding["elements"] <= 4
    assert "for attempt in range" in (done.out / finding["repro"]).read_text()
    assert run_without_ulpfuzz(done.out / finding["repro"]).returncode == 1


def test_a_run_finds_bits_that_differ_within_the_budget(tmp_path):
    source = """
calls = []
def exp(input):
    calls.append(1)
    result = np.exp(input)
    nudged = np.isfinite(result) & (len(calls) % 2)
    return np.where(nudged, np.nextafter(result, np.float32(0)), result)
"""
    options = "--cases", 200, "--seed", 1, "--workers", 1, "--dtypes", "float32"
    done = ulpfuzz("run", "--backends", kernel_file(tmp_path, source), *options, cwd=tmp_path)
    (finding,) = done.findings
    assert (finding["kind"], finding["elements"], finding["reproduced"]) == (
        "nondeterministic",
        1,
        True,
    )


def test_a_bug_of_ours_is_no_finding_and_the_run_goes_on(tmp_path, monkeypatch):
    def broken_once(input):
        assert next(calls) != 5, "planted"
        return relu(input)

    relu, calls = activation.relu, itertools.count()
    monkeypatch.setattr(activation, "relu", broken_once)
    monkeypatch.setattr(reference, "_find", reference._find.__wrapped__)  # Past its cache.
    harness = Harness(Settings(out=str(tmp_path)))
    plan = Plan(seed=1, cases=120, ops=["relu"], backends=["naive"])
    run_inline(Manager(plan, harness.results, Store(None)))
    assert (harness.results.tally.cases, harness.results.news) == (120, 0)
    assert "planted" in harness.results.bugs[0]
    assert harness.finish() == 3
