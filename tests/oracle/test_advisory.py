"""Tails, signs of zero and ties are worth a word. A NaN for a documented number is a failure."""

import math

import numpy as np
import pytest
from support import KERNELS, case, kernel_file, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import check, save_case, shrink
from ulpfuzz.oracle.judge import Judge

PLANTED = KERNELS / "within_budget.py"


def judged(problem, output, values, *traits):
    shape, dtype = problem.outputs[output]
    actual = np.array(values, dtype).reshape(shape)
    return Judge(problem).compare(output, actual, dtype, frozenset(traits))


@pytest.mark.parametrize(("op", "x"), [("expm1", -40), ("sigmoid", 40)])
def test_a_lost_tail_is_advisory_and_a_kept_one_passes(op, x):
    tail = case(op, "float64", [1], input=[x])
    lost = judged(tail, "grad_input", [0])
    assert (lost.verdict, lost.cause) == ("advisory", "cancellation")
    assert lost.worst.exact == pytest.approx(4.248354255291589e-18, rel=1e-15, abs=0)
    assert judged(tail, "grad_input", [math.exp(-40)]).verdict == "pass"
    assert judged(tail, "grad_input", [1e-12]).verdict == "wrong"


@pytest.mark.parametrize("size", [1e6, 1e8, 1e30])
@pytest.mark.parametrize("op", ["logaddexp", "logaddexp2"])
def test_a_share_of_huge_equal_operands_is_a_half(op, size):
    twins = case(op, grad=[1], input=[size], other=[size])
    right = judged(twins, "grad_input", [0.5])
    assert (right.verdict, right.worst.exact) == ("pass", 0.5) and right.worst.budget < 0.02
    assert judged(twins, "grad_input", [1]).verdict.failed


def test_jaxs_share_of_huge_equal_operands_is_a_failure():
    import jax

    if jax.grad(jax.numpy.logaddexp)(np.float32(1e8), np.float32(1e8)) == 0.5:
        pytest.skip("this version is right")
    small = shrink(case("logaddexp", grad=[1], input=[1e8], other=[1e8]), "jax", seconds=1)
    assert small.failed and small.cause == "rounded_output"


@pytest.mark.parametrize(
    ("problem", "right", "other", "cause"),
    [
        (case("copysign", input=[0], other=[-1]), [-0.0], [0.0], "sign_of_zero"),
        (case("mul", input=[0], other=[-2]), [-0.0], [0.0], "sign_of_zero"),
        (case("sub", input=[3], other=[3]), [0.0], [-0.0], "sign_of_zero"),
        (case("ceil", input=[-0.5]), [-0.0], [0.0], "sign_of_zero"),
        (case("argmax", input=[1, 5, 5]), [1], [2], "later_tie"),
        (case("argmin", "int32", input=[1, 5, 1]), [0], [2], "later_tie"),
    ],
)
def test_what_is_defined_exactly_is_advisory(problem, right, other, cause):
    assert judged(problem, "output", right).verdict == "pass"
    found = judged(problem, "output", other)
    assert (found.verdict, found.cause) == ("advisory", cause)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_the_sign_of_a_zero_is_free_where_nothing_fixes_it(zero):
    assert judged(case("relu", input=[-1]), "output", [zero]).verdict == "pass"
    assert judged(case("maximum", input=[0], other=[-0.0]), "output", [zero]).verdict == "pass"


@pytest.mark.parametrize(
    ("problem", "output", "elsewhere"),
    [
        (case("vector_norm", grad=1, input=[0]), "grad_input", "undecided"),
        (
            case("addmm", params={"beta": 0}, input=[[np.nan]], mat1=[[2]], mat2=[[3]]),
            "output",
            "extremal",
        ),
        (case("nansum", input=[np.nan, 1]), "output", "extremal"),
        (case("fmax", input=[np.nan], other=[1]), "output", "extremal"),
    ],
)
def test_a_nan_for_a_number_that_pytorch_documents_is_wrong(problem, output, elsewhere):
    assert judged(problem, output, [np.nan]).verdict == "wrong"
    assert judged(problem, output, [np.nan], "other_conventions").verdict == elsewhere
    assert check(problem, ["aten"])[0].verdict == "pass"


def test_a_zero_for_xlogy_of_0_and_nan_fails_only_where_pytorch_is_followed():
    problem = case("xlogy", input=[0, 2, 2], other=[np.nan, 1, 1])
    assert judged(problem, "output", [0, 0, 0]).verdict.failed
    assert judged(problem, "output", [0, 0, 0], "other_conventions").verdict == "pass"


def test_an_advisory_is_no_failure_but_has_a_repro(tmp_path):
    zero = case("copysign", input=[0], other=[-1])
    (result,) = check(zero, [PLANTED])
    assert (result.verdict, result.failed, result.message) == (
        "advisory",
        False,
        "got 0, expected -0",
    )
    small = shrink(zero, PLANTED)
    assert (small.cause, small.severity) == ("sign_of_zero", "low")
    (tmp_path / "repro.py").write_text(small.repro)
    assert run_without_ulpfuzz(tmp_path / "repro.py").stdout == "expected: -0.0\nactual:   0.0\n"


def test_an_advisory_fails_a_run_only_when_asked_and_can_be_accepted(tmp_path):
    save_case(case("copysign", input=[0], other=[-1]), tmp_path / "case.json")
    replay = "replay", "case.json", "--backends", PLANTED
    assert ulpfuzz(*replay, cwd=tmp_path).status == 0
    assert ulpfuzz(*replay, "--fail-on", "advisory", cwd=tmp_path).status == 1
    assert ulpfuzz("accept", "out", "--known", "known.toml", cwd=tmp_path).status == 0
    done = ulpfuzz(*replay, "--fail-on", "advisory", "--known", "known.toml", cwd=tmp_path)
    assert (done.status, done.statuses) == (0, ["known"])


SLOPE = """
def expm1(input): return np.expm1(input)
def expm1_backward(grad_output, input): return grad_output * (np.expm1(input) + 1) %s
"""


def test_an_accepted_advisory_covers_no_failure_and_a_mended_failure_is_fixed(tmp_path):
    save_case(case("expm1", grad=[1], input=[-40]), tmp_path / "case.json")

    def replay(change, *known):
        kernel = kernel_file(tmp_path, SLOPE % change)
        return ulpfuzz("replay", "case.json", "--backends", kernel, *known, cwd=tmp_path)

    for name, change in (("advisory.toml", ""), ("wrong.toml", "+ np.float32(0.01)")):
        replay(change)
        ulpfuzz("accept", "out", "--known", name, cwd=tmp_path)
    assert replay("+ np.float32(0.01)", "--known", "advisory.toml").status == 1
    mended = replay("", "--known", "wrong.toml")
    assert (mended.status, mended.statuses) == (0, ["fixed", "new"])
