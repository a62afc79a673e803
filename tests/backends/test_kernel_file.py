"""The contract with a user's kernel file."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import case, cycle, kernel_file, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import Case, CaseError, UsageError, check, checking, save_case
from ulpfuzz.checking import gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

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
        ("input += 1; return input - 1", "memory"),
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


def test_the_repro_of_a_kernel_that_returns_none_fails_on_another_machine(tmp_path):
    (home := tmp_path / "home").mkdir()
    save_case(case("relu", input=[1]), home / "case.json")
    backend = kernel_file(home, "def relu(input): return None")
    done = ulpfuzz("replay", "case.json", "--backends", backend, cwd=home)
    sent = shutil.copytree((done.out / done.findings[0]["repro"]).parent, tmp_path / "sent")
    shutil.rmtree(home)
    assert str(home) not in (sent / "repro.py").read_text()
    ran = run_without_ulpfuzz(sent / "repro.py")
    assert (ran.returncode, "returned None" in ran.stderr) == (1, True)


def test_check_sees_a_change_in_a_module_that_the_kernel_file_imports(tmp_path):
    (helper := tmp_path / "scale_of_mine.py").write_text("SCALE = 1")
    source = "from scale_of_mine import SCALE\ndef relu(input): return input * SCALE"
    backend, problem = Path(kernel_file(tmp_path, source)), case("relu", input=[1])
    assert check(problem, backend)[0].verdict == "pass"
    helper.write_text("SCALE = 20")
    assert check(problem, [backend])[0].verdict == "wrong"


def test_what_is_no_case_is_refused_by_name():
    with pytest.raises(UsageError, match="load_case"):
        check("c.json")
    with pytest.raises(CaseError, match=r"inputs\.input.*Tensor\.of"):
        Case("relu", {"input": np.ones(3)})


def test_cases_whose_hashes_are_equal_are_not_mistaken_for_each_other(tmp_path):
    source = "def cumsum(input, dim): return np.cumsum(input, dim) + (dim == -2)"
    first, second = (case("cumsum", params={"dim": d}, input=[[1, 2], [3, 4]]) for d in (-2, -1))
    assert hash(first) == hash(second)
    with available([kernel_file(tmp_path, source)], Limits()) as (runner,):
        problem = Problem(runner, gravest_of(checking.check(runner, Judge(first))), None)
        assert problem.failing(first)
        assert not problem.failing(second)
