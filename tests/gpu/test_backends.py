"""The GPU's backends on a real one: what they refuse is no finding."""

import pytest
import torch
from support import case, cycle

from ulpfuzz import check
from ulpfuzz.strategies import Storage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def ones(*shape, **options):
    return cycle(shape, [1], **options)


def transposed(dtype):
    inputs = {"input": ones(2, 1, 3, dtype=dtype), "weight": ones(1, 2, 3, dtype=dtype)}
    return case("conv_transpose1d", params={"stride": [3]}, **inputs)


@pytest.mark.parametrize("backend", ["cudnn", "jax:gpu"])
@pytest.mark.parametrize("dtype", ["float16", "uint8", "int32", "int64"])
def test_a_convolution_of_integers_is_no_error(backend, dtype):
    (result,) = check(transposed(dtype), [backend])
    assert result.verdict == ("pass" if dtype == "float16" else "unsupported")


@pytest.mark.parametrize(("dtype", "verdict"), [("float32", "pass"), ("int64", "unsupported")])
def test_a_sparse_product_of_integers_is_no_error(dtype, verdict):
    matrix = ones(3, 3, dtype=dtype, storage=Storage("csr"))
    (result,) = check(case("matmul", input=matrix, other=ones(3, dtype=dtype)), ["aten-cuda"])
    assert result.verdict == verdict
