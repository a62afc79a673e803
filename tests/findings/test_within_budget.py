"""Faults that no single element shows: typical error, bias and memory."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from support import KERNELS, case, kernel_file, run_without_ulpfuzz, ulpfuzz

from ulpfuzz import Case, Tensor, UsageError, check, save_case, shrink
from ulpfuzz.backends.base import Program
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

PLANTED = KERNELS / "within_budget.py"
FAULTS = {
    name.removesuffix("_backward"): tuple(function.__doc__.partition(":")[0].split())
    for name, function in runpy.run_path(str(PLANTED)).items()
    if getattr(function, "__module__", "") == "<run_path>" and function.__doc__
}


def normal(op, dtype="float32", params=None, **shapes):
    tensors = enumerate(shapes.items())
    return Case(
        op, {k: Tensor(dtype, v, Recipe("normal", n)) for n, (k, v) in tensors}, params or {}
    )


@pytest.mark.slow
def test_each_is_found_unaided_with_its_cause(tmp_path):
    found = {}
    for ops, dtypes, cases in (
        ("linear,bmm,mm", "float32,bfloat16", 900),
        (
            "to,mul,neg,abs,square,relu,copysign,argmax,expm1,logaddexp,addmm",
            "float32",
            2500,
        ),
        ("softmax", "float16", 40),
        ("vector_norm", "float32", 500),
    ):
        options = "--ops", ops, "--dtypes", dtypes, "--cases", cases, "--seed", 1, "--workers", 1
        for own in ulpfuzz("run", "--backends", PLANTED, *options, cwd=tmp_path).findings:
            found[own["op"], str(own["cause"])] = own
    missed = {op: cause for op, (_, cause) in FAULTS.items() if (op, cause) not in found}
    assert not missed and len(FAULTS) == 16
    for op, (kind, cause) in FAULTS.items():
        own = found[op, cause]
        assert own["reproduced"] and (
            own["kind"] == kind or {own["kind"], kind} == {"wrong", "imprecise"}
        )


@pytest.mark.parametrize(
    "problem",
    [
        normal("linear", input=(8, 4096), weight=(8, 4096)),
        normal("mm", "bfloat16", input=(16, 8192), mat2=(8192, 16)),
        normal("to", params={"dtype": "bfloat16"}, input=(200,)),
    ],
    ids=lambda problem: problem.op,
)
def test_its_repro_measures_the_elements_together(problem, tmp_path):
    (result,) = check(problem, [PLANTED])
    assert result.verdict == "imprecise" and ("typical" in result.message or "%" in result.message)
    assert check(problem, ["aten"])[0].verdict == "pass"
    script = tmp_path / "repro.py"
    script.write_text(shrink(problem, PLANTED, seconds=0.01).repro)
    assert run_without_ulpfuzz(script).returncode == 1


IN_ORDER = """
def mm(input, mat2): return np.add.accumulate(input[:, :, None] * mat2, 1)[:, -1]
def mul(input, other): return input * other
def mean(input, dim, keepdim): return input.sum(tuple(dim)) * np.float32(1 / input.shape[1])
"""


def test_the_worst_order_of_a_sum_and_a_rounded_constant_are_typical(tmp_path):
    kernel = kernel_file(tmp_path, IN_ORDER)
    problems = [normal("mm", input=(8, 16384), mat2=(16384, 8))]
    problems += [normal("mean", params={"dim": [1]}, input=(500, n)) for n in range(3, 40)]
    assert {check(problem, [kernel])[0].verdict for problem in problems} == {"pass"}


def test_constant_data_is_not_judged_together():
    same = Tensor("float32", (200,), np.array([1.99]))
    assert (
        check(case("to", params={"dtype": "bfloat16"}, input=same), [PLANTED])[0].verdict == "pass"
    )


IN_PLACE = """
def relu(input):
    input[input < 0] = %s
    return input
"""


def test_a_numpy_kernel_that_works_in_place_fails_unless_it_says_so(tmp_path):
    save_case(problem := case("relu", input=[-1, 2]), tmp_path / "case.json")

    def replay(source, *options):
        kernel = kernel_file(tmp_path, source)
        done = ulpfuzz("replay", "case.json", "--backends", kernel, *options, cwd=tmp_path)
        return done.status, [(own["kind"], own["cause"]) for own in done.findings]

    touched = [("memory", "overwritten_input")]
    assert replay(IN_PLACE % 0) == (1, touched)
    assert check(problem, [tmp_path / "mine.py"])[0].failed
    assert replay('MUTATES = {"relu": ["input"]}' + IN_PLACE % 0, "--fail-on", "all") == (0, [])
    assert replay(IN_PLACE % 1)[0] == 1


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ('["input"]', "expected inputs by function"),
        ('{"rlu": []}', "relu"),
        ('{"relu": ["x"]}', "'x'"),
    ],
)
def test_a_slip_in_mutates_is_named(tmp_path, declared, said):
    kernel = kernel_file(tmp_path, f"MUTATES = {declared}" + IN_PLACE % 0)
    with pytest.raises(UsageError, match=f"MUTATES.*{said}"):
        check(case("relu", input=[1]), [kernel])


@pytest.mark.parametrize(
    "problem", [case("neg", input=[1]), case("abs", input=[1]), case("relu", input=[-1])]
)
def test_a_repro_of_memory_stands_alone(problem, tmp_path):
    (tmp_path / "repro.py").write_text(shrink(problem, PLANTED).repro)
    done = run_without_ulpfuzz(tmp_path / "repro.py")
    assert done.returncode == 1 and "actual:" in done.stdout


@pytest.mark.parametrize(
    ("backend", "call", "fault", "damage"),
    [
        ("aten", "torch.neg(input)", "input.neg_()", ["overwritten_input"]),
        (
            "aten",
            "torch.neg(input)",
            "-input + input.as_strided([1], [1], 1).zero_()",
            ["out_of_bounds"],
        ),
        (
            "aten",
            "torch.neg(input)",
            "-input + 0 * ctypes.memset(input.data_ptr() - 4, 0, 4)",
            ["out_of_bounds"],
        ),
        (
            "onnxruntime",
            '"input": input',
            '"input": np.negative(input, out=input)',
            ["overwritten_input"],
        ),
    ],
)
@pytest.mark.slow
def test_a_frameworks_inputs_are_watched(backend, call, fault, damage):
    problem = case("neg", input=Tensor("float32", (2,), np.ones(1), strides=(2,)))
    with available([backend], Limits()) as (runner,):
        run = runner.execute(problem)[0]
        source = "import ctypes\n" + run.program.guarded.replace(call, fault)
        planted = replace(run, program=Program(source, run.program.arguments))
        assert not run.damage and fault in source
        assert [cause for cause, _ in runner.execute_again(problem, planted).damage] == damage


def test_running_statistics_may_be_updated():
    stats = {"running_mean": [0, 0], "running_var": [1, 1]}
    norm = case("batch_norm", params={"training": True}, input=[[1, 2], [3, 5]], **stats)
    assert check(norm, ["aten"])[0].verdict == "pass"


def test_explain_says_why_an_output_fails_and_forms_gives_the_error_of_all_of_it(tmp_path):
    values = np.random.default_rng(0).standard_normal(8192).astype(np.float32)
    values[1] = 1024 + 7  # A sample skips it, and the cast drops the 7.
    save_case(case("to", params={"dtype": "bfloat16"}, input=values), tmp_path / "cast.json")
    explained, forms = (
        ulpfuzz(command, "cast.json", "--backends", PLANTED, cwd=tmp_path).stdout
        for command in ("explain", "forms")
    )
    assert "each element is within its budget, but" in explained
    assert "rounded towards zero" in explained
    assert "imprecise 7.0e+00" in forms


@pytest.mark.parametrize("op", ["exp", "tanh", "atan", "sinh", "tan", "erf"])
def test_a_truncating_cast_is_caught_after_a_function_that_is_linear_near_zero(tmp_path, op):
    source = f"""
from scipy import special
def {op}(input):
    wide = getattr(np, "{op}", special.erf)(input.astype(np.float32, order="C"))
    return (wide.view(np.int32) & ~0xFFFF).view(np.float32).astype(input.dtype)
"""
    (result,) = check(normal(op, "bfloat16", input=(4096,)), [kernel_file(tmp_path, source)])
    assert result.verdict == "imprecise"
