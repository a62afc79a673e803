"""Forward mode and second derivatives, against differences of the definitions at 50 digits."""

from collections import Counter
from dataclasses import replace

import mpmath as mp
import numpy as np
import pytest
from reference.definitions import DEFINITIONS
from reference.test_against_mpmath import (
    MODES,
    assert_well_within_radius,
    define,
    lifted,
    small_configs,
    smooth,
)
from support import case

from ulpfuzz import Tensor
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.oracle.judge import Judge

STEP = mp.mpf(10) ** -12
WITHOUT_GRADIENT = ("argmax", "argmin")


def with_tangents(problem, rng):
    def direction():
        return {
            k: Tensor.of(rng.normal(size=problem.inputs[k].shape), "float32")
            for k in problem.differentiable
        }

    return replace(problem, tangents=direction(), second_tangents=direction())


def differences(problem):
    arrays = {name: lifted(tensor.array) for name, tensor in problem.inputs.items()}

    def moved(at, direction, step):
        return at | {name: at[name] + step * own for name, own in direction.items()}

    def slope(function, direction):
        return lambda at: (
            (function(moved(at, direction, STEP)) - function(moved(at, direction, -STEP)))
            / (2 * STEP)
        )

    first, second = (
        {k: lifted(t.array) for k, t in own.items()}
        for own in (problem.tangents, problem.second_tangents)
    )
    along = slope(lambda at: define(DEFINITIONS[problem.op], problem, at)["output"], first)
    found = {
        "tangent_output": along(arrays),
        "tangent_tangent_output": slope(along, second)(arrays),
    }
    grad = lifted(problem.grad_output.array).ravel()
    for name in problem.differentiable:
        units = np.eye(arrays[name].size, dtype=int).reshape(-1, *arrays[name].shape)
        found[f"tangent_grad_{name}"] = [
            grad @ slope(along, {name: unit})(arrays) for unit in units
        ]
    return found


def assert_match_differences(configs):
    checked, rng = Counter(), np.random.default_rng(0)
    for problem in (smooth(config, "float32", rng) for config in configs):
        if problem.grad_output is not None:
            problem = with_tangents(problem, rng)
            with np.errstate(all="ignore"):
                expected = evaluate(problem, arithmetic_for(problem, ()))
            for name, truth in differences(problem).items():
                rounded = [0 if abs(true) < 1e-20 else true for true in truth]
                checked[name] += assert_well_within_radius(problem, name, rounded, expected[name])
    assert checked and all(checked.values()), checked


@pytest.mark.parametrize("count", [2, pytest.param(12, marks=pytest.mark.long)])
@pytest.mark.parametrize("op", [op for op in DEFINITIONS if op not in WITHOUT_GRADIENT])
@pytest.mark.slow
def test_the_duals_match_the_definition(op, count):
    assert_match_differences(
        small_configs(op, 5 if count == 2 else count)[: count + 3 * (op == "to")]
    )


@pytest.mark.long
@pytest.mark.parametrize("config", MODES)
def test_the_duals_match_it_in_each_mode(config):
    assert_match_differences([config])


@pytest.mark.parametrize(
    ("op", "inputs", "output", "right"),
    [
        ("sinc", {"input": [0]}, "tangent_grad_input", -(np.pi**2) / 3),
        ("sinc", {"input": [0]}, "tangent_tangent_output", -(np.pi**2) / 3),
        ("softplus", {"input": [0]}, "tangent_output", 0.5),
        ("i0", {"input": [0]}, "tangent_grad_input", 0.5),
        ("prod", {"input": [0, 3]}, "tangent_output", 3),
        ("xlogy", {"input": [0], "other": [np.e]}, "tangent_output", 1),
    ],
)
def test_a_derivative_at_zero(op, inputs, output, right):
    problem = case(op, "float64", **inputs)
    ones = {"input": replace(problem.inputs["input"], data=np.ones(1))}
    seed = Tensor("float64", problem.outputs["output"].shape, np.ones(1))
    judge = Judge(replace(problem, grad_output=seed, tangents=ones, second_tangents=ones))
    for value, verdict in ((right, "pass"), (right + 0.6, "wrong")):
        actual = np.full(judge.case.outputs[output].shape, float(value))
        assert judge.compare(output, actual, "float64", frozenset()).verdict == verdict


@pytest.mark.parametrize(("value", "verdict"), [(0, "pass"), (-(2**-32), "pass"), (1e-6, "wrong")])
def test_a_sign_that_is_taken_as_a_quotient_leaves_roundoff_in_its_derivative(value, verdict):
    problem = case("copysign", input=[0.4507525], other=[1], grad=[0.04])
    judge = Judge(replace(problem, tangents={"input": Tensor.of([-0.04], "float32")}))
    actual = np.array([value], "float32")
    assert judge.compare("tangent_grad_input", actual, "float32", frozenset()).verdict == verdict
