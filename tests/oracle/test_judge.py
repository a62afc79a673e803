"""The verdict on a given answer."""

from math import inf, nan

import numpy as np
import pytest
from support import case, cycle

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import Storage, Tensor
from ulpfuzz.strategies.dtypes import DTYPES, portable

EPS = 2.0**-23


def verdict(problem, answer, output="output", traits=(), max_ulp=None):
    dtype = problem.outputs[output].dtype
    array = portable(DTYPES[dtype].round(np.array(answer)))
    return Judge(problem, max_ulp).compare(output, array, dtype, frozenset(traits)).verdict


LONG_MEAN = case("mean", input=cycle((100_000,), [1.5]))
ROUNDED_MEAN = case("batch_norm", "bfloat16", params={"training": True}, input=[[[128, 129]]])
SPARSE_ROW = Tensor("float32", (1, 2), np.array([1, 0]), storage=Storage("coo"))
TIED = case(
    "max_pool2d", params={"kernel_size": 2, "return_indices": True}, input=[[[5, 1], [0, 5]]]
)


@pytest.mark.parametrize(
    ("problem", "answer", "expected"),
    [
        (case("exp", input=[0]), [1 + 4 * EPS], "pass"),
        (case("exp", input=[0]), [1 + 8 * EPS], "wrong"),
        (case("exp", input=[100]), [inf], "pass"),
        (case("exp", input=[100]), [-inf], "extremal"),
        (case("exp", input=[80]), [inf], "wrong"),
        (case("exp", input=[1]), [nan], "wrong"),
        (case("log", input=[0, -1]), [-inf, nan], "pass"),
        (case("pow", input=[[-inf]], exponent=[0.5]), [[inf]], "pass"),
        (case("sum", input=[1e8, 1, -1e8]), 0, "undecided"),
        (case("sum", input=[1e8, 1, -1e8]), 100, "wrong"),
        (case("sum", input=[4000, 1, -4000]), 1 + 4 * EPS, "wrong"),
        (case("sum", input=[3e38, 3e38, -3e38]), inf, "undecided"),
        (case("mean", input=np.zeros(0)), 0, "undecided"),
        (LONG_MEAN, 1.50005, "pass"),
        (LONG_MEAN, 1.501, "imprecise"),
        (LONG_MEAN, 1.6, "wrong"),
        (ROUNDED_MEAN, [[[-1, 1]]], "pass"),
        (ROUNDED_MEAN, [[[0, 2]]], "imprecise"),
        (case("sigmoid", input=[-20]), [0], "imprecise"),
        (case("amax", input=[nan, 1]), nan, "pass"),
        (case("amax", input=[nan, 1]), 1, "extremal"),
        (case("softmax", params={"dim": 0}, input=[-inf, 0]), [0, 1], "pass"),
        (case("logsumexp", params={"dim": 0}, input=[-inf, -inf]), -inf, "pass"),
        (case("sum", "float16", input=[60000, 60000, -60000]), inf, "extremal"),
        (case("mean", "float16", input=cycle((144,), [500], "float16")), inf, "wrong"),
        (case("softmax", params={"dim": 0}, input=[-inf, 0]), [nan, nan], "wrong"),
        (case("softmax", params={"dim": 0}, input=[-3e38, 0]), [nan, nan], "wrong"),
        (case("softmax", params={"dim": 0}, input=[-inf, -inf]), [0, 0], "extremal"),
        (case("softmax", params={"dim": 0}, input=[inf, -inf, 0]), [1, 0, 0], "extremal"),
        (case("logsumexp", params={"dim": 0}, input=[-inf, -inf]), nan, "wrong"),
        (case("amax", input=[-inf]), -3.4028235e38, "extremal"),
        (case("add", input=[-1e12], other=[-1e12]), [-3e12], "wrong"),
        (case("argmax", input=[-inf, 1]), 0, "wrong"),
        (case("mul", input=[-inf], other=[2]), [nan], "extremal"),
        (case("sum", "int64", input=[2**53 + 1, 0]), 2**53, "wrong"),
        (
            case("floor_divide", "float64", input=5.665688482413371e115, other=1.4895214641418653),
            3.8036971059543976e115,
            "pass",
        ),
        (case("prod", "int64", input=2**40), 2**40, "pass"),
        (case("cumprod", "int64", params={"dim": 0}, input=2**40), 2**40 + 1, "wrong"),
        (case("add", "int64", input=[2**63 - 2], other=[1]), [2**63 - 1], "pass"),
        (case("add", "int64", input=[2**63 - 1], other=[1]), [5], "undecided"),
        (
            case("div", "int32", params={"rounding_mode": "trunc"}, input=[-7], other=[2]),
            [-3],
            "pass",
        ),
        (
            case("div", "int32", params={"rounding_mode": "floor"}, input=[-7], other=[2]),
            [-3],
            "wrong",
        ),
        (case("matmul", input=SPARSE_ROW, other=[[1], [inf]]), [[1]], "undecided"),
        (case("matmul", input=[[1, 0]], other=[[1], [inf]]), [[1]], "extremal"),
    ],
)
def test_verdicts(problem, answer, expected):
    assert verdict(problem, answer) == expected


def test_any_index_of_a_tied_maximum_is_right():
    assert [verdict(TIED, [[[i]]], "indices") for i in range(4)] == [
        "pass",
        "wrong",
        "wrong",
        "pass",
    ]


@pytest.mark.parametrize(
    ("slope", "expected"), [(-1, "pass"), (0, "pass"), (1, "pass"), (1.5, "wrong")]
)
def test_any_subgradient_is_right_at_a_kink(slope, expected):
    assert verdict(case("abs", input=[0], grad=[1]), [slope], "grad_input") == expected


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ([6, 0, 0], "pass"),
        ([2, 4, 0], "pass"),
        ([6, 6, 0], "wrong"),
        ([0, 0, 0], "wrong"),
        ([3, 2, 1], "wrong"),
    ],
)
def test_tied_maxima_share_one_gradient(shares, expected):
    assert verdict(case("amax", input=[2, 2, 1], grad=6), shares, "grad_input") == expected


@pytest.mark.parametrize(
    ("trait", "problem", "answer"),
    [
        ("flush_subnormals", case("mul", input=[1e-39], other=[2]), [0]),
        ("tf32", case("matmul", input=[[1.0005]], other=[[1]]), [[1]]),
        ("fast_conv", case("conv1d", input=[[1, 1, 900]], weight=[[[1, 1]]]), [[2.001, 901]]),
    ],
)
def test_a_trait_allows_what_would_otherwise_fail(trait, problem, answer):
    assert verdict(problem, answer) == "wrong"
    assert verdict(problem, answer, traits=[trait]) == "pass"


def test_a_gradient_may_divide_in_either_order():
    problem = case("log10", grad=[2e-38], input=[1e-17])
    assert verdict(problem, [0], "grad_input") == "wrong"
    assert verdict(problem, [0], "grad_input", ["flush_subnormals"]) == "undecided"


def test_max_ulp_replaces_the_budget_in_both_directions():
    problem = case("exp", input=[0])
    assert verdict(problem, [1 + 3 * EPS], max_ulp=2) == "imprecise"
    assert verdict(problem, [1 + 50 * EPS], max_ulp=60) == "pass"


def test_shape_and_dtype_are_checked():
    judge, ones = Judge(case("relu", input=[1, 1])), np.ones(2, np.float32)
    assert judge.compare("output", ones, "float32", frozenset()).verdict == "pass"
    assert (
        judge.compare("output", ones[None], "float32", frozenset()).problem
        == "shape [1, 2], expected [2]"
    )
    assert (
        judge.compare("output", ones, "float64", frozenset()).problem
        == "dtype float64, expected float32"
    )


@pytest.mark.parametrize(("threshold", "fails"), [(200.0, False), (20.0, True)])
def test_softplus_may_overflow_only_under_a_raised_threshold(threshold, fails):
    judge = Judge(case("softplus", params={"threshold": threshold}, input=[100, 1]))
    result = np.float32([np.inf, np.log1p(np.e)])
    assert judge.compare("output", result, "float32", frozenset()).verdict.failed == fails
