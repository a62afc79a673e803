"""The references and their gradients, against 50-digit arithmetic.

The ops that have no definition here are held to several frameworks in tests/backends.
"""

from collections import Counter
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from reference.definitions import DEFINITIONS
from support import drawn

from ulpfuzz import Tensor
from ulpfuzz.arithmetic.bounded import Choice
from ulpfuzz.oracle.expected import arithmetic_for, evaluate

mp.mp.dps = 50
STEP = mp.mpf(10) ** -20
DOMAINS = {"acosh": "large", **dict.fromkeys(("log1p", "pow", "xlogy"), "positive")}
IN_FLOAT64 = (
    "gelu erf erfc erfinv lgamma sinc exp2 log2 log10 selu celu hardsigmoid hardswish logaddexp2"
)
"""SciPy's functions stop at float64, and these formulas' constants are Python floats."""


def exact(x):
    high = float(x)
    return mp.mpf(high) + mp.mpf(float(x - type(x)(high)))


def lifted(array):
    if array.dtype.kind == "i":
        return array
    return np.array([exact(x) for x in array.ravel()], object).reshape(array.shape)


def small_cases(op, dtype):
    """Drawn configs, on values that are free of ties and kinks."""
    rng = np.random.default_rng(0)

    def small(case):
        sizes = [tensor.size for tensor in case.inputs.values()]
        return (
            case.params.get("accumulate", True)
            and min(sizes) > 1
            and sum(sizes) <= 40
            and case.work <= 400
        )

    for case in drawn(5, [op], [dtype], small):
        inputs = dict(case.inputs)
        for name in sorted(inputs.keys() & case.operands.keys()):
            tensor = inputs[name]
            values = rng.normal(size=tensor.shape)
            domain = DOMAINS.get(op) or case.spec.usually.get(name)
            domain = "positive" if name in case.spec.non_negative else domain
            inside = {"positive": np.abs(values), "uniform": values % 1, "large": 1.1 + values**2}
            inputs[name] = Tensor.of(inside.get(domain, values), dtype)
        grad = Tensor.of(rng.normal(size=case.outputs["output"].shape), dtype)
        yield replace(case, inputs=inputs, grad_output=grad)


def define(case, arrays):
    shape = case.outputs["output"].shape
    extra = {"shape": shape} if case.spec.family in ("conv", "pool") else {}
    result = DEFINITIONS[case.op](
        **dict.fromkeys(case.spec.inputs) | arrays, **case.arguments, **extra
    )
    outputs = result if isinstance(result, dict) else {"output": result}
    return {name: np.ravel(values) for name, values in outputs.items()}


def assert_well_within_radius(case, name, truth, expected):
    """The reference's own error must be a small part of the budget that it hands out."""
    expected = expected.usual if isinstance(expected, Choice) else expected
    values = expected.value.ravel()
    radii = np.broadcast_to(expected.radius, expected.shape).ravel()
    assert len(values) == len(truth)
    share = 0.25 if case.op in IN_FLOAT64.split() else 0.01
    for value, radius, true in zip(values, radii, truth, strict=True):
        if np.isfinite(radius):
            assert abs(exact(value) - true) <= share * float(radius) + 1e-25, (name, case)
    return int(np.isfinite(radii).sum())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", DEFINITIONS)
def test_reference_and_its_gradients_match_the_definition(op, dtype):
    if dtype == "float64" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("this platform has nothing wider than float64")
    checked, slopes_checked = 0, Counter()
    for case in small_cases(op, dtype):
        if op in ("var", "std") and case.inputs["input"].size <= case.params[
            "correction"
        ] * np.prod(case.outputs["output"].shape):
            continue
        with np.errstate(all="ignore"):
            expected = evaluate(case, arithmetic_for(case, ()))
        arrays = {name: lifted(tensor.array) for name, tensor in case.inputs.items()}
        for name, truth in define(case, arrays).items():
            checked += assert_well_within_radius(case, name, truth, expected[name])
        grad = lifted(case.grad_output.array).ravel()
        for name in case.differentiable if dtype == "float32" else ():
            slopes = []
            for index in np.ndindex(arrays[name].shape):
                sides = []
                for step in (STEP, -STEP):
                    moved = arrays[name].copy()
                    moved[index] += step
                    sides.append(grad @ define(case, arrays | {name: moved})["output"])
                slopes.append((sides[0] - sides[1]) / (2 * STEP))
            slopes_checked[name] += assert_well_within_radius(
                case, name, slopes, expected[f"grad_{name}"]
            )
    assert checked >= 4 and all(slopes_checked.values())
