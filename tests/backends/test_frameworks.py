"""The adapters, on the real frameworks."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import case, cycle, drawn, run_without_ulpfuzz

from ulpfuzz import BackendMissing, Tensor, check, shrink
from ulpfuzz.analyses.support import support
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Description
from ulpfuzz.files.corpus import shipped_support
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.findings.identity import kernel_of
from ulpfuzz.strategies import Storage
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.keeper import Limits
from ulpfuzz.workers.starting import available

SHIPPED = {
    (entry.backend, kernel_of(op), kind)
    for entry in load_known(["shipped"], 1 << 28)
    for op in (entry.op, *entry.ops)
    for kind in (entry.kind, *(["imprecise"] if entry.ops else []))
    if not any(
        trigger.startswith(("dtype", "layout")) or "storage" in trigger
        for trigger in entry.triggers
    )
}
"""The faults that a dense, contiguous float32 case may meet."""
UNLISTED = {
    # It multiplies by the vectorised reciprocal, an estimate, which is a shipped fault.
    ("tensorflow", "log", "grad_input"),
    # In float32 it rounds x * x before it takes that from 1, which cancels near 1.
    ("tensorflow", "erfinv", "output"),
    # Each of several tied maxima gets the whole gradient.
    ("tensorflow", "max_pool3d", "grad_input"),
    # An element that n writes replace gets g - n * (g / n), which may not round to 0.
    ("jax", "scatter_reduce", "grad_input"),
}
"""What the frameworks get wrong by themselves, though the shipped list does not have it."""
CONV = case(
    "conv2d", input=cycle((2, 3, 8, 8), [1, -2, 3, 0, 1]), weight=cycle((4, 3, 3, 3), [1, 2])
)


def plain(original):
    """The config, free of the layouts, storage and values that frameworks get wrong."""
    tensors = {
        name: Tensor("float32" if t.dtype == original.dtype else t.dtype, t.shape, t.data)
        for name, t in original.tensors.items()
    }
    # This seed draws no rows of zeros and no NaN, and stays in the op's usual domain.
    return with_values(replace(original.with_tensors(tensors), repeats=1), "integers", 5)


def ordinary(case):
    return 0 < case.size < 2000 and all(t.size for t in case.tensors.values())


@cache
def plain_cases(op, count):
    return [plain(c) for c in drawn(count, [op], ["float32"], ordinary)]


def results_until(passes, op, backend):
    """A backend that declines the first configs is offered more, until it takes one."""
    results = []
    for drawn_count, wanted in ((passes, passes), (24, 1), (120, 1)):
        for problem in plain_cases(op, drawn_count)[len(results) :]:
            if sum(result.verdict == "pass" for result in results) < wanted:
                results += check(problem, [backend])
        if any(result.verdict == "pass" for result in results):
            break
    return results


def has_in_float32(backend, op):
    listed = shipped_support()["ops"][op].get(backend, {"dtypes": ()})
    if backend in ("naive", "aten-cuda"):
        return OPS[op].family != "quantised"
    return "float32" in listed["dtypes"]


@cache
def why_missing(backend):
    try:
        check(CONV, [backend])
    except BackendMissing as error:
        return str(error)
    return None


def present(backend):
    if reason := why_missing(backend):
        assert backend not in ("naive", "aten", "onnxruntime", "jax"), reason  # Dependencies.
        pytest.skip(reason)


QUICK = {"naive": 3, "aten": 8, "onnxruntime": 8, "jax": 1, "tensorflow": 3, "aten-cuda": 8}


@pytest.mark.parametrize(
    ("backend", "count"),
    [
        *(
            pytest.param(*own, marks=[pytest.mark.slow] * (own[0] == "jax"))
            for own in QUICK.items()
        ),
        *(pytest.param(backend, 24, marks=pytest.mark.long) for backend in QUICK),
    ],
)
def test_plain_cases_of_every_op_pass_unless_it_has_a_known_fault(backend, count):
    present(backend)
    ops = [op for op in OPS if has_in_float32(backend, op)]
    results = [result for op in ops for result in results_until(count, op, backend)]
    new = [
        r for r in results if r.failed and (backend, kernel_of(r.case.op), r.verdict) not in SHIPPED
    ]
    assert not [(str(r), r.case) for r in new if (backend, r.case.op, r.output) not in UNLISTED]
    assert len(ops) >= len(OPS) / 2
    assert {r.case.op for r in results if r.verdict == "pass"} == set(ops)


@pytest.mark.parametrize(
    "backend",
    ["onnxruntime", *(pytest.param(b, marks=pytest.mark.long) for b in ("jax", "tensorflow"))],
)
@pytest.mark.slow
def test_the_table_of_ops_holds_here(backend):
    present(backend)
    table = shipped_support()["ops"]
    with available([backend], Limits()) as runners:
        found = {op: support(op, runners).get(backend) for op in ("conv2d", "fmod", "var")}
    assert found == {op: table[op].get(backend) for op in found}
    assert found["conv2d"] and found["fmod"]


def test_tensorflow_runs_its_own_depthwise_convolution_deterministically():
    present("tensorflow")
    inputs = {"input": cycle((2, 3, 5, 5), [1, -2, 3, 0]), "weight": cycle((6, 1, 2, 2), [1, 2, 3])}
    depthwise = case("conv2d", params={"groups": 3}, grad=np.ones((2, 6, 4, 4)), **inputs)
    depthwise = replace(depthwise, deterministic=True, repeats=3)
    source = next(BUILT_IN["tensorflow"].programs(depthwise, "", Description())).source
    assert "depthwise_conv2d" in source and "enable_op_determinism" in source
    assert check(depthwise, ["tensorflow"])[0].verdict == "pass"


@pytest.mark.long
def test_a_tensorflow_repro_runs_by_itself(tmp_path):
    present("tensorflow")
    # A vectorised exp is not correctly rounded on all of these.
    many = case("exp", input=np.linspace(0.1, 9, 4000))
    (script := tmp_path / "repro.py").write_text(
        shrink(many, "tensorflow", max_ulp=0.5, seconds=1).repro
    )
    done = run_without_ulpfuzz(script)
    assert done.returncode == 1 and "expected:" in done.stdout


@pytest.mark.parametrize(("backend", "mark"), [("mkldnn:sse41", "sse41"), ("mkldnn:avx2", "avx2")])
def test_an_instruction_set_cap_selects_that_kernel(backend, mark):
    present(backend)
    (result,) = check(case("relu", input=[[1, -1]]), [backend])
    assert (result.verdict, mark in result.kernels[0]) == ("pass", True)


@pytest.mark.parametrize("backend", ["mkldnn", "mkldnn:sse41"])
def test_draws_are_aimed_at_the_dtypes_that_the_library_computes_here(backend):
    present(backend)
    ones = {"input": np.ones((2, 16, 4, 4)), "weight": np.ones((16, 16, 3, 3))}
    dtypes = "float32", "bfloat16", "float16"
    computed = [
        d for d in dtypes if check(case("conv2d", d, **ones), [backend])[0].verdict == "pass"
    ]
    with available([backend], Limits()) as (runner,):
        assert runner.backend.aim_here(runner.description).dtypes == computed


@pytest.mark.parametrize(
    "backend", ["aten:default", "jax:eager", "onnxruntime:noopt", "jax:gpu", "onnxruntime:cuda"]
)
def test_a_variant_runs(backend):
    present(backend)
    assert check(CONV, [backend])[0].verdict == "pass"


@pytest.mark.parametrize("backend", ["mkldnn", "nnpack", "cudnn", "miopen"])
def test_a_library_counts_only_when_it_ran(backend):
    present(backend)
    (result,) = check(CONV, [backend])
    assert result.verdict == "pass"
    assert any({"mkldnn": "onednn:convolution"}.get(backend, backend) in k for k in result.kernels)
    assert check(case("exp", input=[1]), [backend])[0].verdict == "unsupported"


def test_a_convolution_that_pytorch_keeps_for_itself_is_not_onednns():
    small = case("conv2d", input=cycle((1, 1, 2, 2), [1]), weight=cycle((1, 1, 1, 1), [1]))
    assert check(replace(small, route="dense"), ["mkldnn"])[0].verdict == "unsupported"
    assert check(replace(small, route="to_mkldnn"), ["mkldnn"])[0].verdict == "pass"


def test_aten_runs_no_library():
    (result,) = check(CONV, ["aten"])
    assert (result.verdict, result.kernels) == ("pass", ())


def test_duplicates_do_not_make_subnormals_of_a_normal():
    small = cycle((1,), [1.5e-38], storage=Storage("coo", duplicates=True))
    (result,) = check(case("mul", input=[1e30], other=small), ["jax"])
    assert result.verdict == "pass"


@pytest.mark.parametrize(
    ("backend", "storage"),
    [
        *(("aten", Storage(format)) for format in ("coo", "csr", "csc")),
        ("aten", Storage("coo", duplicates=True, explicit_zeros=True)),
        ("aten", Storage("bsr", block=(2, 2))),
        *(
            (backend, Storage(format))
            for backend in ("jax", "onnxruntime")
            for format in ("coo", "csr")
        ),
    ],
)
def test_a_sparse_product_takes_the_sparse_kernel(backend, storage):
    values = [1, 0, 0, 2, 0]
    product = case(
        "matmul", input=cycle((4, 6), values, storage=storage), other=np.arange(12).reshape(6, 2)
    )
    (result,) = check(product, [backend])
    assert (result.verdict, result.storage) == ("pass", "sparse kernel")


@pytest.mark.parametrize("backend", ["aten", "jax", "onnxruntime", "naive"])
def test_without_a_sparse_kernel_the_dense_one_runs(backend):
    (result,) = check(case("exp", input=cycle((2, 3), [1, 0], storage=Storage("coo"))), [backend])
    assert (result.verdict, result.storage) == ("pass", "dense fallback")


def test_every_sparse_encoding_densifies_to_its_values():
    def sparse(case):
        return case.size < 500 and any(tensor.storage.sparse for tensor in case.inputs.values())

    for original in drawn(60, ["abs"], ["float32"], sparse):
        (result,) = check(
            case("sigmoid", input=with_values(original, "integers", 1).inputs["input"]), ["aten"]
        )
        assert (result.verdict, result.storage) == ("pass", "dense fallback")


@pytest.mark.parametrize("bound", ["min", "max"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32"])
def test_an_onnx_clamp_with_one_bound_leaves_the_other_side_open(bound, dtype):
    far = 2**31 - 1 if dtype == "int32" else np.inf
    problem = case("clamp", dtype, params={bound: 1}, input=[-far, 0, 2, far])
    assert check(problem, ["onnxruntime"])[0].verdict == "pass"


@pytest.mark.parametrize("backend", ["aten", "onnxruntime"])
def test_integer_division_by_zero_is_undefined_even_where_it_raises(backend):
    problem = case("div", "int32", params={"rounding_mode": "trunc"}, input=[1], other=[0])
    assert check(problem, [backend])[0].verdict == "undecided"


def test_integers_of_any_size_are_exact_or_undefined():
    verdicts = Counter()
    for problem in drawn(200, dtypes=["int64", "int32"], keep=lambda case: case.work < 3000):
        (result,) = check(with_values(problem, "extreme", 1), ["naive"])
        assert result.verdict in ("pass", "advisory", "undecided"), problem
        verdicts[result.verdict] += 1
    assert verdicts["pass"] > 150
    huge = cycle((1, 1, 1), [2**62], "int64")
    roomy = case(
        "conv_transpose2d",
        params={"dilation": 2, "output_padding": 1},
        input=huge,
        weight=cycle((1, 1, 2, 2), [4], "int64"),
    )
    assert check(roomy, ["naive"])[0].verdict == "pass"
