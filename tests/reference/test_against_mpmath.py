"""The references and their gradients, against 50-digit arithmetic."""

import inspect
import itertools
from collections import Counter
from dataclasses import replace
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from reference.definitions import DEFINITIONS, DIFFERENTIATED
from support import case, drawn

from ulpfuzz import Tensor
from ulpfuzz.arithmetic.bounded import Choice
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.strategies.ops import OPS

mp.mp.dps = 50
STEP = mp.mpf(10) ** -20
DOMAINS = {"acosh": "large", **dict.fromkeys(("log1p", "pow", "xlogy"), "positive")}
IN_FLOAT64 = (
    "gelu erf erfc erfinv lgamma digamma i0 sinc exp2 log2 log10 selu celu hardsigmoid hardswish"
    " logaddexp2 normalize scaled_dot_product_attention cross_entropy vector_norm"
)
"""SciPy's functions stop at float64, and these formulas' constants are Python floats."""
ANY_WRITE_WINS = ("scatter", "index_put")
LOOSEST = 0.01
"""A wider radius would hide a wrong formula, so its element does not count as checked."""


def exact(x):
    high = float(x)
    return mp.mpf(high) + mp.mpf(float(x - type(x)(high)))


def lifted(array):
    if array.dtype.kind == "i":
        return array
    return np.array([exact(x) for x in array.ravel()], object).reshape(array.shape)


def small(config):
    sizes = [tensor.size for tensor in config.inputs.values()]
    outputs = np.prod(config.outputs["output"].shape)
    return (
        min(sizes) > 1
        and sum(sizes) <= 40
        and config.work <= 400
        and outputs > 0
        and sizes[0] > config.params.get("correction", 0) * outputs  # Or a variance is undefined.
    )


@cache
def small_configs(op, count):
    return drawn(count, [op], ["float32"], small)


def smooth(config, dtype, rng):
    """The config, on values that are free of ties and kinks."""
    inputs = dict(config.inputs)
    for name in sorted(inputs.keys() & config.operands.keys()):
        values = rng.normal(size=inputs[name].shape)
        domain = DOMAINS.get(config.op) or config.spec.usually.get(name)
        domain = "positive" if name in config.spec.non_negative else domain
        domain = "uniform" if name in config.spec.domains else domain
        inside = {"positive": np.abs(values), "uniform": values % 1, "large": 1.1 + values**2}
        inputs[name] = Tensor.of(inside.get(domain, values), dtype)
    forward = replace(config, inputs=inputs, grad_output=None)
    if dtype == "float64" or not forward.differentiable:
        return forward
    shape, own = forward.outputs["output"]
    return replace(forward, grad_output=Tensor.of(rng.normal(size=shape), own))


def define(definition, problem, arrays):
    arguments = dict.fromkeys(problem.spec.inputs) | arrays | problem.arguments
    if "shape" in inspect.signature(definition).parameters:
        arguments["shape"] = problem.outputs["output"].shape
    result = definition(**arguments)
    outputs = result if isinstance(result, dict) else {"output": result}
    return {name: np.ravel(values) for name, values in outputs.items()}


def slopes(problem, arrays, name):
    """The gradient of one input, by central differences."""
    grad, found = lifted(problem.grad_output.array).ravel(), []
    for index in np.ndindex(arrays[name].shape):
        sides = []
        for step in (STEP, -STEP):
            moved = arrays[name].copy()
            moved[index] += step
            sides.append(
                grad @ define(DIFFERENTIATED[problem.op], problem, arrays | {name: moved})["output"]
            )
        found.append((sides[0] - sides[1]) / (2 * STEP))
    return found


def assert_well_within_radius(problem, name, truth, expected):
    """The reference's own error must be a small part of the budget that it hands out.

    Returns how many elements that was a test of.
    """
    if isinstance(expected, Choice) and problem.op in ANY_WRITE_WINS:
        expected = expected.nearest(np.array(truth, float).reshape(expected.usual.shape))
    elif isinstance(expected, Choice):
        expected = expected.usual
    radii = np.broadcast_to(expected.radius, expected.shape).ravel()
    coarse = problem.dtype == "float64" and problem.op in IN_FLOAT64.split()
    share, checked = 0.25 if coarse else 0.01, 0
    for value, radius, true in zip(expected.value.ravel(), radii, truth, strict=True):
        if np.isfinite(radius):
            assert abs(exact(value) - true) <= share * float(radius) + 1e-25, (name, problem)
            checked += float(radius) <= LOOSEST * (1 + abs(true))
    return checked


def assert_match_the_definition(configs, dtype):
    """Every output must be checked in some element. The gradients are checked in float32."""
    if dtype == "float64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this platform has nothing wider than float64")
    checked, rng = Counter(), np.random.default_rng(0)
    for config in configs:
        problem = smooth(config, dtype, rng)
        arrays = {name: lifted(tensor.array) for name, tensor in problem.inputs.items()}
        truths = define(DEFINITIONS[problem.op], problem, arrays)
        if problem.grad_output is not None:
            truths |= {f"grad_{k}": slopes(problem, arrays, k) for k in problem.differentiable}
        with np.errstate(all="ignore"):
            expected = evaluate(problem, arithmetic_for(problem, ()))
            assert truths.keys() == expected.keys() == problem.outputs.keys()
            for name, truth in truths.items():
                checked[name] += assert_well_within_radius(problem, name, truth, expected[name])
    assert checked["output"] >= 4 and all(checked.values()), checked


def test_every_op_has_a_definition():
    assert DEFINITIONS.keys() == {name for name, op in OPS.items() if op.family != "quantised"}


@pytest.mark.parametrize("count", [5, pytest.param(40, marks=pytest.mark.long)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", DEFINITIONS)
@pytest.mark.slow
def test_reference_and_its_gradients_match_the_definition(op, dtype, count):
    assert_match_the_definition(small_configs(op, count), dtype)


def with_each(op, inputs, fixed=None, **options):
    """A config for each combination of the options."""
    arrays = {k: np.zeros(v) if isinstance(v, tuple) else v for k, v in inputs.items()}
    for values in itertools.product(*options.values()):
        params = dict(zip(options, values, strict=True))
        config = case(op, params=params | (fixed or {}), **arrays)
        yield pytest.param(config, id="-".join(map(str, (op, *values))))


def indices(*values):
    return Tensor.of(values, "int64")


IMAGE, BOTH = (1, 1, 3, 4), (False, True)
MODES = [
    *with_each(
        "interpolate", {"input": IMAGE}, {"size": [5, 3]}, mode=["nearest", "nearest-exact", "area"]
    ),
    *with_each(
        "interpolate",
        {"input": IMAGE},
        {"size": [5, 3]},
        mode=["bilinear", "bicubic"],
        align_corners=BOTH,
        antialias=BOTH,
    ),
    *with_each(
        "interpolate",
        {"input": (1, 1, 5)},
        {"scale_factor": 1.3},
        mode=["linear", "nearest"],
        recompute_scale_factor=BOTH,
    ),
    *with_each("interpolate", {"input": (1, 1, 2, 2, 2)}, {"size": [1, 3, 2]}, mode=["trilinear"]),
    *with_each(
        "grid_sample",
        {"input": IMAGE, "grid": (1, 2, 3, 2)},
        mode=["bilinear", "nearest", "bicubic"],
        padding_mode=["zeros", "border", "reflection"],
        align_corners=BOTH,
    ),
    *with_each(
        "pad",
        {"input": (1, 3, 3)},
        {"pad": [2, 1, 0, 2]},
        mode=["constant", "reflect", "replicate", "circular"],
    ),
    *with_each(
        "vector_norm", {"input": (4, 3)}, {"dim": 1}, ord=[0, 1, 2, 3, 0.5, -1, np.inf, -np.inf]
    ),
    *with_each(
        "scatter_reduce",
        {"input": (4,), "index": indices(0, 2, 0), "src": (3,)},
        {"dim": 0},
        reduce=["sum", "prod", "mean", "amax", "amin"],
        include_self=BOTH,
    ),
    *with_each(
        "embedding_bag",
        {"input": indices(0, 2, 1, 2), "weight": (3, 2), "offsets": indices(0, 3, 3)},
        mode=["sum", "mean", "max"],
        padding_idx=[None, -1],
    ),
]


@pytest.mark.parametrize("config", MODES)
def test_each_mode_of_an_op_that_has_many_matches_the_definition(config):
    assert_match_the_definition([config], "float32")
