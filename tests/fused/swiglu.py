"""SwiGLU on one input that holds the gate and then the values."""

import torch
import torch.nn.functional as F
from fused.blocks import as_if_contiguous, blocks, leaves, overwrite
from torch.autograd.function import once_differentiable

BLOCK = 128

OPTIONS = {}
BUGS = {
    "dropped_tail": "Rounds the block count down, which skips the tail of a half wider than 128.",
    "naive_sigmoid": "Takes exp(x) / (1 + exp(x)), which is NaN for a gate above 88.7.",
    "assumes_contiguous_grad": "Ignores the upstream gradient's strides, which shows on a view.",
    "backward_overwrites_input": "Stores the gradient over a contiguous input, in the backward.",
}


def reference(x):
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def sigmoid(x, bug):
    if bug == "naive_sigmoid":
        return torch.exp(x) / (1 + torch.exp(x))
    return torch.sigmoid(x)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bug):
        gates, ups = x.chunk(2, dim=-1)
        out = x.new_zeros(gates.shape)
        for block in blocks(out.shape[-1], BLOCK, drop_tail=bug == "dropped_tail"):
            gate = gates[..., block].float()
            out[..., block] = gate * sigmoid(gate, bug) * ups[..., block].float()
        ctx.save_for_backward(x)
        ctx.bug = bug
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out):
        (x,) = ctx.saved_tensors
        if ctx.bug == "assumes_contiguous_grad":
            grad_out = as_if_contiguous(grad_out)
        grad_x = x.new_empty(x.shape)
        gates, ups = x.chunk(2, dim=-1)
        grad_gates, grad_ups = grad_x.chunk(2, dim=-1)
        for block in blocks(gates.shape[-1], BLOCK):
            gate, up, grad = (tensor[..., block].float() for tensor in (gates, ups, grad_out))
            opening = sigmoid(gate, ctx.bug)
            grad_gates[..., block] = grad * up * opening * (1 + gate * (1 - opening))
            grad_ups[..., block] = grad * (gate * opening)
        if ctx.bug == "backward_overwrites_input":
            overwrite(x, grad_x)
        return grad_x, None


def kernel(bug=None):
    def swiglu(x):
        if x.shape[-1] % 2:
            raise ValueError("the last axis must be even")
        return SwiGLU.apply(x, bug)

    return swiglu


def example(dtype):
    return leaves(dtype, (16, 256))
