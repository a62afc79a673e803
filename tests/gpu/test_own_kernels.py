"""Users' kernels on a real GPU, with its memory, its tensor cores and its fast functions."""

import subprocess
import sys
from functools import partial

import pytest
import torch

import ulpfuzz

if not torch.cuda.is_available():
    pytest.skip("needs a GPU", allow_module_level=True)
triton = pytest.importorskip("triton")
tl = triton.language

TILE = 64
"""From 64 rows, an H100 takes its widest instruction, which adds float8 in 14 bits."""


@pytest.fixture(autouse=True)
def _seeded_in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda").to(dtype)


@triton.jit
def _row_sums(x, out, WIDTH: tl.constexpr):
    row = tl.program_id(0)
    tl.store(out + row, tl.sum(tl.load(x + row * WIDTH + tl.arange(0, WIDTH))))


def row_sums(x, skipped=0):
    out = x.new_empty(len(x))
    _row_sums[(len(x) - skipped,)](x, out, x.shape[1])
    return out


@triton.jit
def _product(a, b, out, height, width, depth, PRECISION: tl.constexpr, TILE: tl.constexpr):
    steps = tl.arange(0, TILE)
    rows = tl.program_id(0) * TILE + steps[:, None]
    columns = tl.program_id(1) * TILE + steps[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, TILE):
        across, down = start + steps[None, :], start + steps[:, None]
        left = tl.load(a + rows * depth + across, (rows < height) & (across < depth), other=0.0)
        right = tl.load(b + down * width + columns, (down < depth) & (columns < width), other=0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(out + rows * width + columns, total, (rows < height) & (columns < width))


def product(a, b, precision="ieee"):
    out = torch.empty(len(a), b.shape[1], device=a.device)
    grid = tuple(triton.cdiv(size, TILE) for size in out.shape)
    _product[grid](a.contiguous(), b.contiguous(), out, *out.shape, len(b), precision, TILE)
    return out


def wide_product(a, b):
    return a.float() @ b.float()


@triton.jit
def _doubled(x, out, shift, SIZE: tl.constexpr):
    places = tl.arange(0, SIZE)
    doubled = 2 * tl.load(x + places)
    tl.store(out + places + shift, doubled)


def doubled_in_place(x, shift=0):
    _doubled[(1,)](x, x, shift, len(x))
    return x


@triton.jit
def _softmax(x, out, WIDTH: tl.constexpr):
    places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + places).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + places, powers / tl.sum(powers))


def softmax(x):
    out = torch.empty_like(x)
    _softmax[(len(x),)](x, out, x.shape[1])
    return out


def test_a_row_that_is_never_written_fails_although_the_reference_has_just_freed_it():
    x = randn(64, 128)
    ulpfuzz.assert_matches(row_sums, lambda x: x.sum(1), x)
    with pytest.raises(ulpfuzz.Mismatch):
        ulpfuzz.assert_matches(partial(row_sums, skipped=1), lambda x: x.sum(1), x)


def test_a_write_beside_an_input_fails():
    with pytest.raises(ulpfuzz.Mismatch, match="beside its input"):
        ulpfuzz.assert_matches(partial(doubled_in_place, shift=1), lambda x: x.mul_(2), randn(64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_softmax_with_the_hardwares_exponential_and_division_passes(dtype):
    ulpfuzz.assert_matches(softmax, lambda x: x.softmax(1), 8 * randn(64, 1024, dtype=dtype))


def test_tf32_is_named_and_passes_once_it_is_declared():
    factors, rounded = (randn(TILE, 256), randn(256, TILE)), partial(product, precision="tf32")
    ulpfuzz.assert_matches(product, torch.matmul, *factors)
    with pytest.raises(ulpfuzz.Mismatch, match="truncated to TF32"):
        ulpfuzz.assert_matches(rounded, torch.matmul, *factors)
    ulpfuzz.Kernel(rounded, torch.matmul, factors, traits={"tf32"}).assert_matches(*factors)


@pytest.mark.parametrize("depth", [64, 128, 1024, 4096])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_a_product_on_tensor_cores_passes(dtype, depth):
    factors = randn(TILE, depth, dtype=dtype), randn(depth, TILE, dtype=dtype)
    ulpfuzz.assert_matches(product, wide_product, *factors)


def test_a_very_long_sum_passes_in_16_bits_and_fails_in_float8_unless_it_is_widened():
    a, b = randn(TILE, 32768), randn(32768, TILE)
    ulpfuzz.assert_matches(product, wide_product, a.half(), b.half())
    factors = [own.to(torch.float8_e4m3fn) for own in (a, b)]

    def in_parts(a, b):
        return sum(map(product, a.split(1024, 1), b.split(1024)))

    ulpfuzz.assert_matches(in_parts, wide_product, *factors)
    with pytest.raises(ulpfuzz.Mismatch):
        ulpfuzz.assert_matches(product, wide_product, *factors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float8_e4m3fn], ids=str)
def test_a_product_on_tensor_cores_that_loses_its_last_tile_fails(dtype):
    factors = randn(TILE, 4096, dtype=dtype), randn(4096, TILE, dtype=dtype)
    with pytest.raises(ulpfuzz.Mismatch):
        ulpfuzz.assert_matches(
            lambda a, b: product(a[:, :-TILE], b[:-TILE]), wide_product, *factors
        )


def test_a_kernel_may_use_tf32_where_its_reference_may(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    factors = randn(TILE, 256), randn(256, TILE)
    ulpfuzz.assert_matches(partial(product, precision="tf32"), torch.matmul, *factors)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (partial(torch.nn.LSTM, 64, 32), (12, 2, 64)),
        (partial(torch.nn.Conv2d, 64, 64, 3), (2, 64, 16, 16)),
    ],
)
def test_a_module_passes_against_itself_although_cudnn_uses_tf32_by_default(make, shape):
    module = make().cuda()
    ulpfuzz.assert_matches(module, module, randn(*shape).requires_grad_())


def test_an_illegal_access_is_a_mismatch_and_no_refusal():
    """It spoils the process's context, so it gets a process of its own."""
    script = f"""
import runpy, torch, ulpfuzz
doubled = runpy.run_path({__file__!r})["doubled_in_place"]
x = torch.ones(64, device="cuda")
ulpfuzz.assert_matches(lambda x: doubled(x.clone(), 1 << 40), lambda x: 2 * x, x)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Mismatch" in run.stderr and "illegal memory access" in run.stderr, run.stderr
