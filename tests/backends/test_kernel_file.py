"""The contract with a user's kernel file."""

from dataclasses import replace

import numpy as np
import pytest
from support import case, cycle, kernel_file

from ulpfuzz import UsageError, check

POOL = case("avg_pool2d", "bfloat16", params={"kernel_size": 2}, input=np.ones((1, 2, 2)))


def verdict(tmp_path, source, problem):
    (result,) = check(problem, [kernel_file(tmp_path, source)])
    assert result.backend == "mine"
    return result.verdict if result.verdict != "error" else result.message


def test_per_axis_parameters_arrive_as_lists_and_bfloat16_as_itself(tmp_path):
    source = """
def avg_pool2d(input, kernel_size, stride, **rest):
    assert (kernel_size, stride, rest["padding"]) == ([2, 2], [2, 2], [0, 0])
    assert input.dtype.name == "bfloat16"
    return input[:, :1, :1]
"""
    assert verdict(tmp_path, source, POOL) == "pass"


def test_arrays_have_the_cases_strides_and_junk_in_the_gaps(tmp_path):
    source = """
def relu(input):
    assert input.strides == (8,)
    assert np.lib.stride_tricks.as_strided(input, [3], [4]).tolist() == [1, 113, 2]
    return input
"""
    assert (
        verdict(tmp_path, source, case("relu", input=cycle((2,), [1, 2], strides=(2,)))) == "pass"
    )


def test_a_case_that_sets_what_the_function_does_not_take_is_unsupported(tmp_path):
    source = """
def linear(input, weight): return input @ weight.T
def add(input, other): return input + other
"""
    linear, add = {"input": [1], "weight": [[2]]}, {"input": [1], "other": [2]}
    assert verdict(tmp_path, source, case("linear", **linear)) == "pass"
    assert verdict(tmp_path, source, case("linear", **linear, bias=[1])) == "unsupported"
    assert verdict(tmp_path, source, case("add", **add)) == "pass"
    assert verdict(tmp_path, source, case("add", params={"alpha": 2}, **add)) == "unsupported"
    assert verdict(tmp_path, source, case("mul", **add)) == "unsupported"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("raise NotImplementedError", "unsupported"),
        ("raise ValueError('no')", "ValueError: no"),
        ("raise SystemExit(0)", "SystemExit: 0"),
        ("return undefined_name", "NameError: name 'undefined_name' is not defined"),
        ("return None", "TypeError: the kernel returned None, not an array of numbers"),
        ("return {'out': input}", "returned 'out'; the outputs are output"),
        ("print('chatter'); return input", "pass"),
        ("input += 1; return input - 1", "pass"),
        ("import os; os._exit(0)", "crash"),
    ],
)
def test_what_a_kernel_may_do(tmp_path, body, expected):
    assert verdict(tmp_path, f"def relu(input): {body}", case("relu", input=[1])) == expected


def test_gradients_are_checked_when_there_is_a_backward(tmp_path):
    problem, forward = case("exp", input=[0], grad=[2]), "def exp(input): return np.exp(input)\n"
    backward = "def exp_backward(grad_output, input): return {'grad_input': grad_output * %d}"
    assert verdict(tmp_path, forward, problem) == "pass"
    assert verdict(tmp_path, forward + backward % 1, problem) == "pass"
    assert verdict(tmp_path, forward + backward % 2, problem) == "wrong"


def test_a_declared_trait_is_allowed_for(tmp_path):
    problem, source = (
        case("mul", input=[1e-39], other=[2]),
        "def mul(input, other): return input * 0",
    )
    assert verdict(tmp_path, source, problem) == "wrong"
    assert verdict(tmp_path, "TRAITS = {'flush_subnormals'}\n" + source, problem) == "pass"


def test_zeros_for_a_long_16_bit_sum_are_wrong_and_a_narrow_accumulator_imprecise(tmp_path):
    problem = case("sum", input=cycle((2000,), [1], "bfloat16"))
    assert (
        verdict(tmp_path, "def sum(input): return input[0] * input.dtype.type(0)", problem)
        == "wrong"
    )
    assert verdict(tmp_path, "def sum(input): return np.cumsum(input)[-1]", problem) == "imprecise"


def test_differing_bits_are_a_finding_only_where_determinism_is_expected(tmp_path):
    source = """
calls = []
def exp(input):
    calls.append(1)
    return np.exp(input) + np.float32(len(calls) % 2 * 2**-23)
"""
    problem = replace(case("exp", input=[0]), repeats=3)
    assert verdict(tmp_path, source, problem) == "nondeterministic"
    assert verdict(tmp_path, source, replace(problem, threads=4)) == "pass"
    assert (
        verdict(tmp_path, source, replace(problem, threads=4, deterministic=True))
        == "nondeterministic"
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def relu(input) return", "cannot be loaded: .*"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def sofmax(input): pass", "did you mean 'softmax'"),
        ("TRAITS = {'flush_subnormal'}\ndef relu(input): pass", "did you mean 'flush_subnormals'"),
    ],
)
def test_a_bad_kernel_file_is_a_usage_error(tmp_path, source, message):
    with pytest.raises(UsageError, match=message):
        check(case("relu", input=[1]), [kernel_file(tmp_path, source)])
