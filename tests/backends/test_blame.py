"""A backend is blamed only for what it did, and did not mean to do."""

import copy
import inspect
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from frameworks import needs_fault
from support import case, cycle, drawn, kernel_file

from ulpfuzz import check
from ulpfuzz.backends.kernel_file.backend import KernelFile
from ulpfuzz.backends.pytorch.proof import by_onednn
from ulpfuzz.oracle.expected import arithmetic_for, evaluate
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available, started


def verdicts(problem, *backends):
    return [result.verdict for result in check(problem, backends)]


def ones(*shape, dtype="bfloat16", **options):
    return cycle(shape, [1], dtype, **options)


@pytest.fixture(scope="module")
def onednn():
    with available(["mkldnn"], Limits(timeout=60)) as (runner,):
        yield runner


def credited(runner, problem):
    (run,) = runner.execute(replace(problem, route="dense"))
    return sorted(run.outputs)


@pytest.fixture(scope="module")
def products(onednn):
    """oneDNN's own log says what it ran."""
    program = "import torch; torch.ones(32, 20).bfloat16() @ torch.ones(20, 24).bfloat16()"
    verbose = os.environ | {"ONEDNN_VERBOSE": "1"}
    if b",matmul," not in subprocess.check_output([sys.executable, "-c", program], env=verbose):
        pytest.skip("on this CPU, PyTorch gives oneDNN no bfloat16 products")
    return onednn


def test_onednn_is_credited_with_a_product_and_its_factors_gradients(products):
    inputs = {"input": ones(32, 20), "weight": ones(24, 20), "bias": ones(24)}
    linear = case("linear", "bfloat16", grad=np.ones((32, 24)), **inputs)
    assert credited(products, linear) == ["grad_input", "grad_weight", "output"]


def test_onednn_is_not_credited_with_an_addends_gradient(products):
    inputs = {"input": ones(24), "mat1": ones(32, 20), "mat2": ones(20, 24)}
    addmm = case("addmm", "bfloat16", grad=np.ones((32, 24)), **inputs)
    assert credited(products, addmm) == ["grad_mat1", "grad_mat2", "output"]


def test_a_backward_product_does_not_prove_the_forward_pass():
    inputs = {"input": ones(1, 32, 32), "batch1": ones(1, 32, 5), "batch2": ones(1, 5, 32)}
    baddbmm = case("baddbmm", "bfloat16", np.ones((1, 32, 32)), {"beta": 0}, **inputs)
    product, log = "onednn:matmul gemm:jit:bf16", ["attr-scratchpad:user"]
    assert "output" in by_onednn(baddbmm, baddbmm.outputs, [product] * 3, log)
    assert by_onednn(baddbmm, baddbmm.outputs, [product] * 2, log) == []


def test_onednn_is_not_credited_with_a_gradient_that_pytorch_sums_over_the_batch(products):
    inputs = {"input": ones(2, 3, 20, 20), "other": ones(3, 20, 20)}
    matmul = case("matmul", "bfloat16", grad=np.ones((2, 3, 20, 20)), **inputs)
    assert credited(products, matmul) == ["grad_input", "output"]


@pytest.mark.parametrize(("equation", "outputs"), [("ijl,jk->ikl", ["output"]), ("ijl,jk->ik", [])])
def test_onednn_is_not_credited_with_an_einsum_that_pytorch_sums_first(products, equation, outputs):
    inputs = {"input": ones(32, 20, 3), "other": ones(20, 24)}
    assert credited(products, case("einsum", params={"equation": equation}, **inputs)) == outputs


def test_onednn_is_not_credited_with_a_bias_that_pytorch_adds():
    linear = case("linear", input=ones(2, 32, 5), weight=ones(32, 5), bias=ones(32))
    product = ["onednn:matmul gemm:jit:bf16"]
    assert by_onednn(linear, ["output"], product, ["attr-post-ops:sum"]) == ["output"]
    assert by_onednn(linear, ["output"], product, ["attr-scratchpad:user"]) == []


def test_a_product_inside_pytorchs_own_convolution_is_not_onednns_convolution(products):
    params = {"dilation": [2, 1], "output_padding": [1, 0]}
    own = case("conv_transpose2d", params=params, input=ones(2, 42, 1), weight=ones(2, 1, 49, 1))
    assert credited(products, own) == []


class Library(KernelFile):
    """Like PyTorch, the file chooses whether its library runs."""

    probe = Path(inspect.getfile(KernelFile)).with_name("probe.py")

    def without_library(self, case, route):
        control = copy.copy(self)
        control.prelude += "\nkernels['LIBRARY'].clear()"
        return control


DISPATCHER = """
import ctypes, time
LIBRARY = [True]
def relu(input):
    how, in_library = input
    if LIBRARY or not in_library:
        if how == 1: raise RuntimeError("broken")
        if how == 2: ctypes.string_at(0)
        if how == 3: time.sleep(600)
    return input
"""


@pytest.mark.parametrize(("how", "verdict"), [(1, "error"), (2, "crash"), (3, "hang")])
def test_a_failure_that_recurs_without_the_library_is_not_the_librarys(tmp_path, how, verdict):
    kernel_file(tmp_path, DISPATCHER)
    with started([Library(tmp_path / "mine.py")], Limits(1 if how == 3 else 60)) as (runner,):
        (inside,) = runner.execute(case("relu", input=[how, 1]))
        (outside,) = runner.execute(case("relu", input=[how, 0]))
    assert (inside.verdict, outside.verdict) == (verdict, "unsupported")


def transposed_convolution_raises():
    input = torch.ones(2).as_strided((1, 1, 1, 2), (2, 1, 2, 1))
    weight = torch.ones(4).as_strided((1, 2, 2, 1), (4, 1, 2, 4)).requires_grad_()
    try:
        torch.conv_transpose2d(input, weight).backward(torch.ones(1, 2, 2, 2))
    except RuntimeError:
        return True
    return False


def test_an_exception_in_pytorchs_own_convolution_is_atens_and_not_onednns(onednn):
    inputs = {
        "input": ones(1, 1, 1, 2, dtype="float32", strides=(2, 1, 2, 1)),
        "weight": ones(1, 2, 2, 1, dtype="float32", strides=(4, 1, 2, 4)),
    }
    problem = case("conv_transpose2d", grad=np.ones((1, 2, 2, 2)), **inputs)
    needs_fault(transposed_convolution_raises(), "conv_transpose2d takes these strides")
    assert verdicts(problem, "aten") == ["error"]
    assert onednn.execute(replace(problem, route="dense"))[0].verdict == "unsupported"


@pytest.mark.parametrize(
    ("backend", "problem"),
    [
        (
            "mkldnn",
            case(
                "conv_transpose1d",
                params={"dilation": 2, "output_padding": 1},
                input=[[[1]]],
                weight=[[[1]]],
            ),
        ),
        ("mkldnn", case("linear", "bfloat16", grad=[[1]], input=[[1]], weight=[[1]])),
        (
            "aten",
            case(
                "max_pool3d",
                params={"kernel_size": 1},
                input=ones(1, 1, 2, 1, dtype="float32", strides=(2, 1, 1, 1)),
            ),
        ),
    ],
)
def test_a_stated_limit_is_no_finding(backend, problem):
    assert verdicts(problem, backend)[0] in ("unsupported", "pass")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_jax_may_take_a_subnormal_for_zero_at_a_pole(dtype):
    problem = case("lgamma", dtype, input=[DTYPES[dtype].smallest_normal / 4, 3])
    assert verdicts(problem, "jax") == ["pass"]
    flushed = np.array([np.inf, np.log(2)], dtype)
    assert Judge(problem).compare("output", flushed, dtype, frozenset()).verdict == "wrong"


def test_jax_may_take_a_subnormal_base_for_zero():
    base = DTYPES["float32"].smallest_normal * 0.9
    assert verdicts(case("pow", input=[base, 2], exponent=[-1, -1]), "jax") == ["pass"]


def test_flushing_does_not_excuse_the_smallest_normal_input():
    problem = case("lgamma", input=[DTYPES["float32"].smallest_normal])
    infinite, flushes = np.array([np.inf], "float32"), frozenset({"flush_subnormals"})
    assert Judge(problem).compare("output", infinite, "float32", flushes).verdict == "wrong"


def plain(case):
    dense = all(not t.storage.sparse and t.layout == "contiguous" for t in case.tensors.values())
    return dense and 0 < case.size < 600 and case.work < 3000


@pytest.mark.parametrize("op", [name for name, op in OPS.items() if "float32" in op.dtypes])
def test_the_exact_result_for_flushed_inputs_passes_under_that_trait(op):
    (original,) = drawn(1, [op], ["float32"], plain)
    given, flushed = {}, {}
    for name, tensor in original.operands.items():
        if tensor.dtype == "float32" and not name.startswith("scale"):  # Those are normal.
            factors = np.resize([0.25, 0.5 if name == "running_var" else -0.5], tensor.size)
            chosen, values = np.arange(tensor.size) % 3 != 2, tensor.array.ravel()
            subnormals = (factors * DTYPES["float32"].smallest_normal).astype("float32")
            given[name] = replace(tensor, data=np.where(chosen, subnormals, values))
            flushed[name] = replace(tensor, data=np.where(chosen, subnormals * 0, values))
    judge, seen = Judge(original.with_tensors(given)), original.with_tensors(flushed)
    with np.errstate(all="ignore"):
        for name, exact in evaluate(seen, arithmetic_for(seen, ())).items():
            shape, dtype = seen.outputs[name]
            result = getattr(exact, "usual", exact).value.astype(dtype).reshape(shape)
            found = judge.compare(name, result, dtype, frozenset({"flush_subnormals"}))
            assert not found.verdict.failed, name
