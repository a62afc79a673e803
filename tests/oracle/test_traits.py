"""Each trait of a GPU allows an imitation of that hardware's arithmetic, and no real fault."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ulpfuzz import Case, Kernel, Mismatch, Tensor, assert_matches
from ulpfuzz.oracle.judge import Judge


def failed(op, result, traits=(), params=None, **inputs):
    judge = Judge(Case(op, {name: Tensor.of(x) for name, x in inputs.items()}, params or {}))
    result, traits = Tensor.of(result), frozenset(traits)
    together = judge.together("output", result.array, traits)
    found = judge.compare("output", result.array, result.dtype, traits)
    assert found.verdict != "undecided"
    return found.verdict.failed or bool(together and together.verdict.failed)


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def winograd(x, weight, outputs):
    """For tiles of that many outputs a side, which are held in the dtype of `x`."""
    points = [0, 1, -1, 2, -2][: outputs + 1]

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inverse = np.linalg.inv(powers(outputs + 2)).T
    scales = np.abs(inverse).max(1, keepdims=True)
    matrices = powers(outputs).T, powers(3) * scales, inverse / scales
    A, G, B = (torch.tensor(own).float() for own in matrices)
    tiles = x.float().unfold(2, outputs + 2, outputs).unfold(3, outputs + 2, outputs)
    tiles, filters = ((M @ own @ M.T).to(x.dtype) for M, own in ((B, tiles), (G, weight.float())))
    blocks = A @ torch.einsum("ncyxij,kcij->nkyxij", tiles.float(), filters.float()) @ A.T
    return blocks.transpose(3, 4).flatten(4).flatten(2, 3)


def by_fft(x, weight):
    sizes = x.shape[2:]
    spectra = torch.fft.rfft2(x.float()), torch.fft.rfft2(weight.float(), sizes).conj()
    return torch.fft.irfft2(torch.einsum("ncij,kcij->nkij", *spectra), sizes)[..., :-2, :-2]


@pytest.mark.parametrize("channels", [2, 64, 512])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_fast_conv_allows_transforms_but_no_lost_channel_and_no_tenth(dtype, channels):
    x = normal(2, channels, 10, 10).relu().to(dtype)
    weight = normal(8, channels, 3, 3, seed=1).to(dtype)
    exact = F.conv2d(x.double(), weight.double())
    right = [winograd(x, weight, 2), by_fft(x, weight)]
    right += [winograd(x, weight, 4)] if dtype != torch.bfloat16 else []
    wrong = [exact * 1.1, exact * 0, F.conv2d(x[:, 1:].double(), weight[:, 1:].double())]
    verdicts = [
        failed("conv2d", own.to(dtype), ["fast_conv"], input=x, weight=weight)
        for own in right + wrong
    ]
    assert verdicts == [False] * len(right) + [True] * len(wrong)


def truncating_product(a, b, bits):
    """Sixteen products are added at once, and each partial sum is cut to that many bits."""
    total = torch.zeros(len(a), b.shape[1], dtype=torch.float64)
    for left, right in zip(a.double().split(16, 1), b.double().split(16), strict=True):
        fraction, exponent = torch.frexp(total + left @ right)
        total = torch.ldexp((fraction * 2**bits).trunc(), exponent - bits)
    return total.float()


def test_tensor_cores_may_add_float8_products_in_14_bits():
    a, b = (normal(*shape).to(torch.float8_e4m3fn) for shape in ((16, 128), (128, 16)))
    inputs = {"input": a, "mat2": b, "scale_a": torch.ones(()), "scale_b": torch.ones(())}
    result, params = truncating_product(a, b, 14), {"out_dtype": "float32"}
    assert failed("scaled_mm", result, (), params, **inputs)
    assert not failed("scaled_mm", result, ["tensor_cores"], params, **inputs)
    assert failed("scaled_mm", result * 1.1, ["tensor_cores"], params, **inputs)


def test_tensor_cores_may_truncate_a_long_sum():
    a, b = normal(16, 8192).half().float(), normal(8192, 16, seed=1).half().float()
    assert not failed("mm", truncating_product(a, b, 24), ["tensor_cores"], input=a, mat2=b)
    assert failed("mm", truncating_product(a, b, 11), ["tensor_cores"], input=a, mat2=b)


@pytest.mark.parametrize("deep", [False, True], ids=["formula", "sampled"])
@pytest.mark.parametrize(
    ("function", "error"), [(torch.log, lambda y: 2.0**-22), (torch.tanh, lambda y: y * 2.0**-12)]
)
def test_fast_math_allows_the_documented_errors_of_fast_functions(function, error, deep):
    x = 1 + normal(8, 16) / 4096
    after = (lambda y: torch.view_as_real(y * 1j)) if deep else (lambda y: y)

    def kernel(x, times=1):
        return after(function(x) + times * error(function(x)))

    def reference(x):
        return after(function(x))

    assert_matches(kernel, reference, x, traits=["fast_math"])
    with pytest.raises(Mismatch):
        assert_matches(kernel, reference, x)
    with pytest.raises(Mismatch):
        assert_matches(lambda x: kernel(x, 100), reference, x, traits=["fast_math"])


def test_a_kernel_may_add_float8_products_in_14_bits_although_its_reference_widens_them():
    factors = [normal(*shape).to(torch.float8_e4m3fn) for shape in ((64, 128), (128, 64))]

    def match(kernel):
        own = Kernel(kernel, lambda a, b: a.float() @ b.float(), factors, traits=["tensor_cores"])
        own.assert_matches(*factors)

    match(lambda a, b: truncating_product(a, b, 14))
    with pytest.raises(Mismatch):
        match(lambda a, b: truncating_product(a[:, 1:], b[1:], 14))
