"""Liger's Triton kernels, each with a plain reference. It needs `triton` and `liger-kernel`.

    ulpfuzz run --backends examples/liger_kernels.py

Without a GPU they run in Triton's interpreter, which is right only in float32 and float16.
"""

import os

import torch
import torch.nn.functional as F

import ulpfuzz

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = ["float32", "float16", *["bfloat16"] * (DEVICE == "cuda")]
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported.
    import triton.language as tl
    from triton.language.extra import libdevice

    # The interpreter has no libdevice.
    libdevice.rsqrt = lambda x: tl.rsqrt(x)
    libdevice.tanh = lambda x: 2 * tl.sigmoid(2 * x) - 1

from liger_kernel import ops  # noqa: E402

ROWS = range(1, 40 if DEVICE == "cpu" else 8193)
"""The interpreter takes milliseconds for each row."""


def randn(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(DEVICE).requires_grad_() for shape in shapes]


def by_rows(kernel, reference, example, shapes, **options):
    options = {"dims": {"M": ROWS}, "dtypes": DTYPES} | options
    return ulpfuzz.Kernel(kernel, reference, example, shapes=shapes, **options)


def llama_norm(x, weight, eps=1e-6):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def rotated(q, k, cos, sin):
    def one(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return one(q), one(k)


rms_norm = by_rows(
    lambda x, weight: ops.LigerRMSNormFunction.apply(x, weight, 1e-6),
    llama_norm,
    randn((4, 32), (32,)),
    ("M N", "N"),
    mutates=["grad_output"],
)
add_rms_norm = by_rows(
    lambda x, r, weight: ops.LigerFusedAddRMSNormFunction.apply(x, r, weight, 1e-6),
    lambda x, r, weight: (llama_norm(x + r, weight), x + r),
    randn((4, 32), (4, 32), (32,)),
    ("M N", "M N", "N"),
)
layer_norm = by_rows(
    lambda x, weight, bias: ops.LigerLayerNormFunction.apply(x, weight, bias, 1e-5),
    lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias),
    randn((4, 32), (32,), (32,)),
    ("M N", "N", "N"),
)
group_norm = by_rows(
    lambda x, weight, bias: ops.LigerGroupNormFunction.apply(x, weight, bias, len(weight), 1, 1e-5),
    lambda x, weight, bias: F.group_norm(x, 1, weight, bias),
    randn((2, 3, 4, 8), (3,), (3,)),
    ("B C H W", "C", "C"),
    dims={"B": range(1, 5), "C": range(1, 9)},
)
geglu = by_rows(
    ops.LigerGELUMulFunction.apply,
    lambda a, b: F.gelu(a, approximate="tanh") * b,
    randn((4, 32), (4, 32)),
    ("M N", "M N"),
    mutates=["a", "b"],
)
softmax = by_rows(ops.LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), randn((4, 32)), ("M N",))
relu_squared = by_rows(
    ops.LigerReLUSquaredFunction.apply, lambda x: F.relu(x) ** 2, randn((4, 32)), ("M N",)
)
rope = by_rows(
    ops.LigerRopeFunction.apply,
    rotated,
    [
        *randn((2, 4, 3, 8), (2, 1, 3, 8)),
        *(x.detach().repeat(1, 1, 2) for x in randn(*[(1, 3, 4)] * 2)),
    ],
    ("B H M 2*D", "B G M 2*D", "1 M 2*D", "1 M 2*D"),
    dims={"B": range(1, 4), "M": ROWS},
    mutates=["q", "k", "grad_output", "grad_output_2"],
)
cross_entropy = by_rows(
    lambda logits, target, ignore_index=-100, reduction="mean": ops.LigerCrossEntropyFunction.apply(
        logits, target, None, ignore_index, 0.0, 0.0, reduction
    )[0],
    lambda logits, target, ignore_index=-100, reduction="mean": F.cross_entropy(
        logits, target, ignore_index=ignore_index, reduction=reduction
    ),
    [*randn((4, 32)), torch.tensor([0, 31, 7, -100], device=DEVICE)],
    ("M V", "M"),
    params={"reduction": ["mean", "sum", "none"]},
    mutates=["logits"],
)
linear_cross_entropy = by_rows(
    lambda x, weight, target: ops.LigerFusedLinearCrossEntropyFunction.apply(x, weight, target)[0],
    lambda x, weight, target: F.cross_entropy(F.linear(x, weight).float(), target),
    [*randn((4, 8), (32, 8)), torch.tensor([0, 31, 7, -100], device=DEVICE)],
    ("M H", "V H", "M"),
)
kl_div = by_rows(
    lambda input, target: ops.LigerKLDivLossFunction.apply(input, target),
    lambda input, target: F.kl_div(input.float(), target.float(), reduction="batchmean"),
    [
        randn((4, 32))[0].detach().log_softmax(-1).requires_grad_(),
        randn((4, 32))[0].detach().flip(0).softmax(-1),
    ],
    ("M V", "M V"),
)
