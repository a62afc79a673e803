"""Users' quantised kernels: a cast to 8 bits may round either way only within its doubt."""

import pytest
import torch

import ulpfuzz

F8 = torch.float8_e4m3fn


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)


def int8(*shape):
    return (normal(*shape) * 70).clamp(-128, 127).to(torch.int8)


def per_row(x, whole=torch.round, multiply=False, top=127):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    steps = x.float() * (1 / scale) if multiply else x.float() / scale
    return whole(steps).clamp(-128, top).to(torch.int8), scale


def asymmetric(x, whole=torch.round):
    low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    scale = (high - low).clamp(min=1e-5) / 255
    zero = (-low / scale).round().clamp(0, 255)
    return (whole(x / scale) + zero).clamp(0, 255).to(torch.uint8), scale, zero.to(torch.uint8)


def per_block(x, least=1e-4, multiply=False, through=torch.float32):
    blocks = x.float().unflatten(-1, (-1, 32))
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=least) / 448
    steps = blocks * scale.reciprocal() if multiply else blocks / scale
    return steps.clamp(-448, 448).to(through).to(F8).flatten(-2), scale.squeeze(-1)


def w8a8(x, weight, scales, **options):
    q, scale = per_row(x, **options)
    return ((q.int() @ weight.int().T).float() * scale * scales).to(x.dtype)


def w8a8_on_int_mm(x, weight, scales):
    q, scale = per_row(x)
    return (torch._int_mm(q, weight.T.contiguous()) * (scale * scales)).to(x.dtype)


def int_product(a, b):
    return a.int() @ b.int()


def in_saturating_pairs(a, b):
    terms = a.int()[:, :, None] * b.int()
    return (terms[:, ::2] + terms[:, 1::2]).clamp(-(2**14), 2**14).sum(1).int()


def scaled(a, b, scale):
    return ((a.float() * scale) @ b.float().T).bfloat16()


def on_scaled_mm(a, b, scale):
    return torch._scaled_mm(a, b.T, scale, torch.ones(()), out_dtype=torch.bfloat16)


def weight_only(x, weight, scales):
    return (x.float() @ (weight.float() * scales[:, None]).T).to(x.dtype)


def packed(x, swapped=False):
    q = (x * 4 + 8).round().clamp(0, 15).to(torch.uint8)
    low, high = (q[:, 1::2], q[:, ::2]) if swapped else (q[:, ::2], q[:, 1::2])
    return low + high * 16


def fake(x):
    return torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -128, 127)


def with_options(function, **options):
    return lambda *tensors: function(*tensors, **options)


X, HALF = normal(16, 256), normal(16, 256, dtype=torch.bfloat16)
LAYER = HALF, int8(24, 256), normal(24).abs() / 100
MATRICES = int8(20, 4096), int8(4096, 8)
FLOAT8 = normal(16, 64).to(F8), normal(32, 64).to(F8), torch.tensor(0.3)
ZERO_ROW = torch.cat([X, torch.zeros(1, 256)])

RIGHT = {
    "by the reciprocal": (with_options(per_row, multiply=True), per_row, HALF),
    "with a zero point": (asymmetric, asymmetric, X),
    "float8 blocks": (with_options(per_block, multiply=True), per_block, HALF),
    "a block of zeros": (per_block, per_block, ZERO_ROW),
    "fused with its product": (with_options(w8a8, multiply=True), w8a8, *LAYER),
    "a reference on _int_mm": (w8a8, w8a8_on_int_mm, *LAYER),
    "integer product": (torch._int_mm, int_product, *MATRICES),
    "scaled product": (on_scaled_mm, scaled, *FLOAT8),
    "a reference on _scaled_mm": (scaled, on_scaled_mm, *FLOAT8),
    "weight only": (weight_only, weight_only, *LAYER),
    "packed": (packed, packed, X),
    "fake": (lambda x: ((x / 0.02).round().clamp(-131, 124)) * 0.02, fake, X),
}
WRONG = {
    "truncates": (with_options(per_row, whole=torch.trunc), per_row, X),
    "clamps too soon": (with_options(per_row, top=126), per_row, X),
    "floors": (with_options(asymmetric, whole=torch.floor), asymmetric, X),
    "rounds twice": (with_options(per_block, through=torch.bfloat16), per_block, X),
    "divides by a zero scale": (with_options(per_block, least=0), per_block, ZERO_ROW),
    "truncates before its product": (with_options(w8a8, whole=torch.trunc), w8a8, *LAYER),
    "saturates its sums": (in_saturating_pairs, int_product, *MATRICES),
    "is one off": (lambda a, b: torch._int_mm(a, b) | 1, int_product, *MATRICES),
    "is one off, on _int_mm": (lambda a, b: int_product(a, b) | 1, torch._int_mm, *MATRICES),
    "forgets a scale": (lambda a, b, s: scaled(a, b, 1), on_scaled_mm, *FLOAT8),
    "reads int8 as uint8": (lambda x, w, s: weight_only(x, w.byte(), s), weight_only, *LAYER),
    "swaps its nibbles": (with_options(packed, swapped=True), packed, X),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", RIGHT)
def test_a_correct_kernel_passes_with_every_output_judged(name):
    kernel, reference, *tensors = RIGHT[name]
    ulpfuzz.assert_matches(kernel, reference, *tensors)
    assert ulpfuzz.Kernel(kernel, reference, example=tensors).fuzz(cases=12, seed=1).compared


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.slow
def test_a_faulty_kernel_is_a_mismatch(name):
    with pytest.raises(ulpfuzz.Mismatch):
        ulpfuzz.assert_matches(*WRONG[name])


def test_an_integer_product_of_quantised_floats_is_judged_exactly():
    """Its sums are beyond what float32 holds, and none of its casts is in doubt."""

    def product(x, weight):
        return x.round().to(torch.int8).int() @ weight.int()

    x, weight = torch.full((2, 4096), 127.2), torch.full((4096, 2), 127, dtype=torch.int8)
    ulpfuzz.assert_matches(product, product, x, weight)
    with pytest.raises(ulpfuzz.Mismatch):
        ulpfuzz.assert_matches(lambda x, w: product(x, w) + 1, product, x, weight)
