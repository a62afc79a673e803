"""Severity is the harm on ordinary values, and a harmful fault fails a run whatever its kind."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import KERNELS, case, cycle, drawn, kernel_file, ulpfuzz

from ulpfuzz import save_case
from ulpfuzz.checking import check, gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import FAIL_BY_DEFAULT
from ulpfuzz.report.summary import fails
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.casefile import to_text
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

PAST_THE_END = """
def neg(input):
    if input.ndim == 1 and input.size and input.flags.c_contiguous:
        np.lib.stride_tricks.as_strided(input, (input.size + 1,), (input.itemsize,))[-1] = 7
    return np.asarray(-input)
"""
STORED_SUM = """
def mean(input, dim, keepdim):
    if not input.ndim or not input.size:
        raise NotImplementedError
    total = input.astype(float).sum(tuple(dim) if dim else None, keepdims=keepdim)
    stored, mean = total.astype(input.dtype), total / (input.size // total.size)
    return np.where(np.isinf(stored), stored, mean.astype(input.dtype))
"""
NAN_BESIDE_A_MASK = """
def softmax(input, dim):
    if not input.ndim or not input.size:
        raise NotImplementedError
    x = input.astype(float)
    e = np.exp(x - x.max(dim, keepdims=True)) + 0 * x
    return (e / e.sum(dim, keepdims=True)).astype(input.dtype)
"""
TANH_OFF = "def tanh(input): return np.asarray(np.tanh(input.astype(float)) * 1.06, input.dtype)"
SUM = """
def sum(input, dim, keepdim):
    if not input.ndim:
        raise NotImplementedError
    x = input.astype(float)
    return np.asarray(({terms}).sum(tuple(dim) if dim else None, keepdims=keepdim), input.dtype)
"""
PAST_64 = SUM.format(terms="x * (np.arange(x.shape[-1]) < 64)")
RELU = "def relu(input):\n    {}\n    return np.where(input <= 0, 0, input).astype(input.dtype)\n"
OWN_KERNELS = """
import torch
from ulpfuzz import Kernel

def norm(X):
    return (X.float() * X.float().square().mean(-1, keepdim=True).add(1e-6).rsqrt()).to(X.dtype)

def total(X):
    return X.sum(-1)

example, options = (torch.ones(3, 8).bfloat16(),), {"shapes": ("M N",)}
off = Kernel(lambda X: norm(X) * 1.06, norm, example, **options)
raises = Kernel(lambda X: X.no_such_method(), total, example, **options)
short = Kernel(lambda X: total(X[:, :64]), total, example, **options)
"""


def run(folder, source, dtype, *options, cases=100):
    fixed = "--cases", cases, "--seed", 1, "--workers", 1, "--dtypes", dtype
    return ulpfuzz("run", "--backends", kernel_file(folder, source), *fixed, *options, cwd=folder)


def replay(folder, source, problem, *options, command="replay"):
    save_case(problem, folder / "case.json")
    backend = kernel_file(folder, source)
    return ulpfuzz(command, "case.json", "--backends", backend, *options, cwd=folder)


@pytest.mark.parametrize(
    ("source", "dtype", "cases"),
    [
        pytest.param(PAST_THE_END, "float32", 100, id="past the end"),
        pytest.param(STORED_SUM, "float16", 400, id="overflow", marks=pytest.mark.slow),
        pytest.param(NAN_BESIDE_A_MASK, "float32", 400, id="mask", marks=pytest.mark.slow),
        pytest.param(RELU.format("np.maximun(input, 0)"), "float32", 10, id="always raises"),
        pytest.param(TANH_OFF, "bfloat16", 40, id="6% off"),
        pytest.param(SUM.format(terms="x * 1.06"), "bfloat16", 40, id="6% off within the ceiling"),
        pytest.param(PAST_64, "bfloat16", 100, id="columns past 64", marks=pytest.mark.slow),
    ],
)
def test_a_harmful_fault_fails_by_default_and_as_high(tmp_path, source, dtype, cases):
    done = run(tmp_path, source, dtype, "--fail-on", "high", cases=cases)
    assert done.status == 1
    assert any(fails({"fail_on": FAIL_BY_DEFAULT}, finding) for finding in done.findings)


def test_an_exception_that_needs_an_unusual_call_stays_medium(tmp_path):
    source = RELU.format("assert input.shape != (1, 7)")
    done = replay(tmp_path, source, case("relu", input=cycle((1, 7), [1])), "--fail-on", "high")
    assert (done.status, [finding["severity"] for finding in done.findings]) == (0, ["medium"])


def test_a_case_at_the_edge_of_its_fault_is_graded_by_larger_ones(tmp_path):
    edge = case("sum", params={"dim": [0]}, input=[1] * 64 + [0.01])
    (finding,) = replay(tmp_path, PAST_64, edge).findings
    assert finding["severity"] == "high"
    assert "on normal values of shape [260]" in finding["harm"]


@pytest.mark.parametrize(
    ("fault", "severity", "status"),
    [
        ("input = np.where(input != input, 0, input).astype(input.dtype)", "medium", 0),
        ("input = input * input.dtype.type(2)", "high", 1),
    ],
)
def test_an_extremal_finding_fails_if_ordinary_values_show_it(tmp_path, fault, severity, status):
    done = replay(tmp_path, RELU.format(fault), case("relu", input=[np.nan, *range(9)]))
    (finding,) = done.findings
    assert (finding["kind"], finding["severity"], done.status) == ("extremal", severity, status)


def test_an_extremal_finding_does_not_swallow_its_form_on_ordinary_values(tmp_path):
    for name, size, value in (("first", 2, 60000), ("second", 144, 500)):
        problem = case("mean", input=cycle((size,), [value], "float16"))
        save_case(problem, tmp_path / "saved" / f"{name}.json")
    done = run(tmp_path, STORED_SUM, "float16", "--corpus", "saved", cases=1)
    assert (done.status, [finding["kind"] for finding in done.findings]) == (1, ["wrong"])


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (NAN_BESIDE_A_MASK, case("softmax", params={"dim": 0}, input=[-np.inf, 1])),
        (STORED_SUM, case("mean", input=cycle((144,), [500], "float16"))),
    ],
    ids=["mask", "overflow"],
)
@pytest.mark.parametrize("with_case", [True, False])
def test_what_was_accepted_as_extremal_stays_known(tmp_path, source, problem, with_case):
    (new,) = replay(tmp_path, source, problem).findings
    assert (new["status"], new["kind"]) == ("new", "wrong")
    entry = {"backend": "mine", "op": problem.op, "kind": "extremal", "reason": "accepted"}
    entry |= {"triggers": new["triggers"]} | ({"case": to_text(problem)} if with_case else {})
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
    (tmp_path / "known.toml").write_text("[[known]]\n" + "".join(lines))
    done = replay(tmp_path, source, problem, "--known", "known.toml")
    assert (done.status, done.statuses) == (0, ["known"])


def test_forms_grades_its_failures_too(tmp_path):
    problem = case("sum", input=cycle((40,), [1, 2], "bfloat16"))
    source = SUM.format(terms="x * 1.06")
    assert replay(tmp_path, source, problem, "--fail-on", "high", command="forms").status == 1


@pytest.mark.slow
def test_a_users_kernel_is_graded_in_the_same_way(tmp_path):
    done = run(tmp_path, OWN_KERNELS, "bfloat16", "--fail-on", "high", cases=36)
    high = {finding["op"] for finding in done.findings if finding["severity"] == "high"}
    assert (done.status, high) == (1, {"off", "raises", "short"})


def is_spoilt(runner, problem):
    """By a rule of its own: no result, most elements wrong, or one off by a tenth of the peak."""
    found = gravest_of(check(runner, judge := Judge(problem)))
    if not found.failed:
        return None if found.kind in ("unsupported", "undecided") else False
    if found.comparison.worst is None:
        return True
    actual = found.outcome.execution.outputs[found.output][0]
    exact = judge.errors(found.output, actual, runner.traits).exact
    gross = found.comparison.largest_error > np.abs(exact[np.isfinite(exact)]).max(initial=0) / 10
    return gross or found.comparison.failures > actual.size / 2


def spoils_most(runner, op, dtype):
    def keep(problem):
        return problem.size >= 64 and problem.work < 2**16 and not problem.call_forms

    votes = []
    for seed, problem in enumerate(drawn(12, [op], [dtype], keep, seed=7)):
        plain = {k: type(t)(t.dtype, t.shape, t.data) for k, t in problem.tensors.items()}
        problem = edits.with_gradients(replace(problem.with_tensors(plain), repeats=1))
        votes.append(is_spoilt(runner, edits.with_normal_values(problem, seed)))
    return votes.count(True) >= max(2 * votes.count(False), 2)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param("float32", marks=pytest.mark.slow),
        *(pytest.param(own, marks=pytest.mark.long) for own in ("bfloat16", "float16", "float64")),
    ],
)
def test_no_planted_fault_that_spoils_most_ordinary_cases_exits_0(tmp_path, dtype):
    harmful = {}
    for path in sorted(set(KERNELS.glob("*.py")) - {KERNELS / "correct.py"}):
        with available([str(path)], Limits(timeout=1)) as (runner,):
            ops = [op for op in runner.backend.ops(runner.description) if dtype in OPS[op].dtypes]
            harmful[path] = [op for op in ops if spoils_most(runner, op, dtype)]
    assert sum(map(len, harmful.values())) >= 15
    passed = []
    for path, op in ((path, op) for path, ops in harmful.items() for op in ops):
        options = "--ops", op, "--dtypes", dtype, "--cases", 80, "--seed", 1, "--workers", 1
        done = ulpfuzz("run", "--backends", path, *options, "--fail-on", "high", cwd=tmp_path)
        by_default = any(fails({"fail_on": FAIL_BY_DEFAULT}, own) for own in done.findings)
        if not (done.status == 1 and by_default):
            passed.append((path.name, op, [own["symptom"] for own in done.findings]))
    assert passed == []
