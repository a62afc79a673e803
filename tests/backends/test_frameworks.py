"""The adapters, on the real frameworks."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import case, cycle, drawn

from ulpfuzz import BackendMissing, Tensor, check
from ulpfuzz.strategies import Storage
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.ops import OPS

CONV = case(
    "conv2d", input=cycle((2, 3, 8, 8), [1, -2, 3, 0, 1]), weight=cycle((4, 3, 3, 3), [1, 2])
)


def plain(original):
    """The config, free of the layouts, storage and values that frameworks get wrong."""
    tensors = {
        name: Tensor("float32" if t.dtype == original.dtype else t.dtype, t.shape, t.data)
        for name, t in original.tensors.items()
    }
    return with_values(replace(original.with_tensors(tensors), repeats=1), "integers", 1)


def ordinary(case):
    """Not one of the configs in which the corpus shows a fault."""
    lone_bias = "bias" in case.inputs and "weight" not in case.inputs
    dilated_pool = case.op == "max_pool2d" and "dilation" in case.changed_params
    return (
        0 < case.size < 2000
        and not lone_bias
        and not dilated_pool
        and all(t.size for t in case.tensors.values())
    )


@cache
def why_missing(backend):
    try:
        check(CONV, [backend])
    except BackendMissing as error:
        return str(error)
    return None


def present(backend):
    if reason := why_missing(backend):
        pytest.skip(reason)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    ("backend", "count"),
    [("naive", 12), ("aten", 25), ("onnxruntime", 25), ("jax", 2), ("aten-cuda", 25)],
)
def test_plain_cases_pass(backend, count, op):
    present(backend)
    results = [check(plain(c), [backend])[0] for c in drawn(count, [op], ["float32"], ordinary)]
    beyond_rounding = [
        r
        for r in results
        if r.failed and (r.verdict != "imprecise" or op not in ("sigmoid", "gelu"))
    ]
    assert not beyond_rounding
    assert any(r.verdict == "pass" for r in results) != (backend == "onnxruntime" and op == "var")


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


def test_integer_division_by_zero_is_undefined_even_where_it_raises():
    problem = case("div", "int32", params={"rounding_mode": "trunc"}, input=[1], other=[0])
    assert {r.verdict for r in check(problem, ["aten", "onnxruntime"])} == {"undecided"}


def test_integers_of_any_size_are_exact_or_undefined():
    for problem in drawn(200, dtypes=["int64", "int32"], keep=lambda case: case.work < 3000):
        (result,) = check(with_values(problem, "extreme", 1), ["naive"])
        assert not result.failed, problem
    huge = cycle((1, 1, 1), [2**62], "int64")
    roomy = case(
        "conv_transpose2d",
        params={"dilation": 2, "output_padding": 1},
        input=huge,
        weight=cycle((1, 1, 2, 2), [4], "int64"),
    )
    assert not check(roomy, ["naive"])[0].failed
