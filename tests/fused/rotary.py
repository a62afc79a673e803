"""Rotary position embedding of queries and keys, from cosine and sine tables."""

import torch
from fused.blocks import as_if_contiguous, blocks, leaves
from torch.autograd.function import once_differentiable

BLOCK = 128

OPTIONS = {
    "shapes": ("B H T D", "B G T D", "T D", "T D"),
    "dims": {"D": range(2, 257, 2)},
    "where": lambda H, G: H % G == 0,
}
BUGS = {
    "ignores_strides": "Reads q and k as if contiguous, which shows on transposed heads.",
    "grid_over_key_heads": "Rotates only as many query heads as k has, which shows when H > G.",
    "position_within_block": "Indexes the tables from the block's start, which shows past T = 128.",
}


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


def reference(q, k, cos, sin):
    return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin


def rotate(x, cos, sin, heads, bug, transpose):
    out = x.clone(memory_format=torch.contiguous_format)
    half = x.shape[-1] // 2
    for block in blocks(x.shape[2], BLOCK):
        positions = slice(block.stop - block.start) if bug == "position_within_block" else block
        first, second = x[:, :heads, block].float().chunk(2, dim=-1)
        cos_first, cos_second = cos[positions].float().chunk(2, dim=-1)
        sin_first, sin_second = sin[positions].float().chunk(2, dim=-1)
        if transpose:
            # The halves of a table need not be equal, so negating the sine is not enough.
            sin_first, sin_second = -sin_second, -sin_first
        out[:, :heads, block, :half] = first * cos_first - second * sin_first
        out[:, :heads, block, half:] = second * cos_second + first * sin_second
    return out


def rotate_both(q, k, cos, sin, bug, transpose=False):
    query_heads = k.shape[1] if bug == "grid_over_key_heads" else q.shape[1]
    return (
        rotate(q, cos, sin, query_heads, bug, transpose),
        rotate(k, cos, sin, k.shape[1], bug, transpose),
    )


class Rotary(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, cos, sin, bug):
        if bug == "ignores_strides":
            q, k = as_if_contiguous(q), as_if_contiguous(k)
        ctx.save_for_backward(cos, sin)
        ctx.bug = bug
        return rotate_both(q, k, cos, sin, bug)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_q, grad_k):
        grads = rotate_both(grad_q, grad_k, *ctx.saved_tensors, ctx.bug, transpose=True)
        return *grads, None, None, None


def kernel(bug=None):
    def rotary(q, k, cos, sin):
        if q.shape[-1] % 2:
            raise ValueError("the head size must be even")
        return Rotary.apply(q, k, cos, sin, bug)

    return rotary


def example(dtype):
    q, k = leaves(dtype, (2, 4, 16, 32), (2, 4, 16, 32))
    frequencies = 10000 ** (-torch.arange(16) / 16)
    angles = torch.outer(torch.arange(16), frequencies).repeat(1, 2)
    return q, k, angles.cos().to(dtype), angles.sin().to(dtype)
