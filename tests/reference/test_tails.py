"""The values of the elementwise references over the whole range of each dtype, against mpmath."""

from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from reference.definitions import DEFINITIONS
from reference.test_against_mpmath import define, exact, lifted
from support import case

from ulpfuzz import Tensor
from ulpfuzz.arithmetic.bounded import Choice
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.strategies.dtypes import DTYPES, FLOATS
from ulpfuzz.strategies.ops import OPS

DIGITS = 1100
"""A slope of 1e-320 is a difference of values near 1, over a step of 1e-350."""
STEPPED = (
    "floor ceil round trunc sign frac to clamp threshold prelu glu floor_divide fmod remainder"
)
UNARY = [
    name
    for name, op in OPS.items()
    if op.family in ("unary", "activation") and name not in STEPPED.split()
]
IN_FLOAT64 = "gelu erf erfc erfinv lgamma digamma i0"
"""SciPy's functions stop there, so their own errors are left."""
AT_A_ROOT = {("lgamma", "grad_input"), ("digamma", "output")}
"""Its points lie beside roots that no formula isolates, so its ULP is at least that of 1."""
LARGEST = dict.fromkeys(("lgamma", "digamma", "sinc"), 1e15) | {
    "i0": 1e4,
    "gelu": 1e4,
    "erf": 1e4,
    "erfc": 1e4,
}
"""Beyond these, every number is a pole or a root, or mpmath takes too long."""


def points(dtype, count):
    """Every magnitude, and closely where functions turn, saturate or meet the end of a domain."""
    own, rng = DTYPES[dtype], np.random.default_rng(0)
    whole = 2 ** rng.uniform(np.log2(own.smallest_subnormal), own.max_exponent, count)
    steps = 2 ** rng.uniform(-own.precision, 0, count // 2)
    saturating = 2 ** rng.uniform(0, 9.5, count)
    sizes = np.concatenate([whole, saturating, steps, 1 - steps, 1 + steps, 0.5 + steps / 2])
    return own.round(sizes * rng.choice((-1, 1), sizes.size)).astype(float)


def assert_right(problem, ulps):
    """In every element that has a finite real value, and a radius. Returns how many there were."""
    with np.errstate(all="ignore"):
        expected = evaluate(problem, arithmetic_for(problem, ()))
    arrays = {name: lifted(t.array.astype(float)) for name, t in problem.inputs.items()}

    def result(**changes):
        return define(DEFINITIONS[problem.op], problem, arrays | changes)["output"]

    truths, grad = {"output": result()}, lifted(problem.grad_output.array.astype(float)).ravel()
    for name in problem.differentiable:
        truths[f"grad_{name}"] = []
        for index in np.ndindex(arrays[name].shape):
            step = np.zeros(arrays[name].shape, object)
            step[index] = min(abs(arrays[name][index]), 1) * mp.mpf(10) ** -40 or mp.mpf(10) ** -40
            rise = result(**{name: arrays[name] + step}) - result(**{name: arrays[name] - step})
            truths[f"grad_{name}"].append(grad @ rise / (2 * step[index]))
    dtype, checked = DTYPES[problem.dtype], 0
    for name, truth in truths.items():
        own = expected[name].usual if isinstance(expected[name], Choice) else expected[name]
        radii = np.broadcast_to(own.radius, own.shape).ravel()
        for value, radius, true in zip(own.value.ravel(), radii, truth, strict=True):
            if np.isfinite(radius) and abs(true) < dtype.largest and not mp.im(true):
                size = max(abs(true), 1) if (problem.op, name) in AT_A_ROOT else abs(true)
                ulp = max(size * 2 * dtype.unit, dtype.smallest_subnormal)
                assert abs(exact(value) - true) <= ulps * ulp, (name, arrays, value, mp.nstr(true))
                checked += 1
    return checked


def checked_in(op, dtype, rows, params=None):
    if dtype == "float64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this platform has nothing wider than float64")
    # In float64, a formula's constants are rounded as a kernel's are.
    ulps = 1 / 16 if dtype != "float64" else 8 if op in IN_FLOAT64.split() else 2
    count = 0
    with mp.workdps(DIGITS if dtype == "float64" else 150):
        for inputs in rows:
            problem = case(op, dtype, params=params, **inputs)
            shape = problem.outputs["output"].shape
            grad = Tensor(dtype, shape, np.arange(1, 4))
            try:
                count += assert_right(replace(problem, grad_output=grad), ulps)
            except (TypeError, ValueError, ZeroDivisionError):
                continue  # It lies outside the real domain, or on a pole.
    return count


@pytest.mark.parametrize("count", [4, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "params"),
    [*((op, {}) for op in UNARY), ("gelu", {"approximate": "tanh"}), ("celu", {"alpha": 0.3})],
)
@pytest.mark.slow
def test_a_function_and_its_slope_are_right_over_the_whole_range(op, params, dtype, count):
    kinks = (0, 0.5, 1, 3, 6, 20) if OPS[op].family == "activation" else (0,)
    values = [
        x for x in points(dtype, count) if abs(x) not in kinks and abs(x) < LARGEST.get(op, np.inf)
    ]
    assert checked_in(op, dtype, [{"input": [x]} for x in values], params) >= count // 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["logaddexp", "logaddexp2", "hypot", "atan2", "xlogy", "mul", "div"])
def test_a_function_of_two_is_right_over_the_whole_range(op, dtype):
    values = [x for x in points(dtype, 4) if x and abs(x) < 1e30]
    pairs = [*zip(values, values[::-1], strict=True), *zip(values, values, strict=True)]
    assert checked_in(op, dtype, [{"input": [a], "other": [b]} for a, b in pairs]) >= 20


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp"])
def test_the_leading_score_keeps_what_the_others_add(op, dtype):
    rows = [{"input": [0, -lead, -lead - 1]} for lead in (3, 9, 40, 80)]
    assert checked_in(op, dtype, rows, {"dim": 0}) >= 16


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_confident_logit_keeps_its_small_loss(dtype):
    rows = [{"input": [x], "target": [t]} for x in (-40, -9, 9, 40) for t in (0, 1)]
    assert checked_in("binary_cross_entropy_with_logits", dtype, rows) == 24
