"""RMSNorm in Triton, with its test. It needs `triton` and `pytest`.

    pytest examples/triton_rms_norm.py --ulpfuzz=20s

Without a GPU, the kernel runs in Triton's interpreter.
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import ulpfuzz  # noqa: E402

ROWS = 64


@triton.jit
def _normalise(x, weight, out, height, width, eps, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, WIDTH)[None, :]
    inside = (rows < height) & (columns < width)
    tile = tl.load(x + rows * width + columns, inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(tile * tile, 1, keep_dims=True) / width + eps)
    gain = tl.load(weight + columns, columns < width, other=0).to(tl.float32)
    tl.store(out + rows * width + columns, tile * scale * gain, inside)


def rms_norm(x, weight, eps=1e-6):
    x, weight = x.contiguous(), weight.contiguous()
    out, (height, width) = torch.empty_like(x), x.shape
    padded = triton.next_power_of_2(width)
    rows = max(min(ROWS, 8192 // padded), 1)
    _normalise[(triton.cdiv(height, rows),)](x, weight, out, height, width, eps, rows, padded)
    return out


def reference(x, weight, eps=1e-6):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def test_rms_norm():
    torch.manual_seed(0)
    x = torch.randn(16, 200, dtype=torch.float16, device=DEVICE)
    weight = torch.randn(200, dtype=torch.float16, device=DEVICE)
    ulpfuzz.assert_matches(rms_norm, reference, x, weight, eps=1e-6)
