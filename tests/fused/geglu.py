"""GeGLU with the tanh approximation and a bias on the gate."""

import math

import torch
import torch.nn.functional as F
from fused.blocks import as_if_contiguous, blocks, leaves, zeros
from torch.autograd.function import once_differentiable

BLOCK = 128
SLOPE = math.sqrt(2 / math.pi)
CUBIC = 0.044715

OPTIONS = {"shapes": ("M N", "M N", "N")}
BUGS = {
    "tanh_by_exp": "Builds tanh from exp(2u), which is NaN for a biased gate above about 10.",
    "square_in_storage_dtype": (
        "The backward squares the gate in the storage dtype, which gives NaN in float16 from 256."
    ),
    "ignores_up_strides": "Reads `up` as if contiguous, which shows when it is a view.",
}


def reference(gate, up, bias):
    return F.gelu(gate + bias, approximate="tanh") * up


def tanh_term(x, bug):
    inner = SLOPE * (x + CUBIC * x * x * x)
    if bug == "tanh_by_exp":
        growth = torch.exp(2 * inner)
        return (growth - 1) / (growth + 1)
    return torch.tanh(inner)


class GeGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up, bias, bug):
        if bug == "ignores_up_strides":
            up = as_if_contiguous(up)
        out = gate.new_empty(gate.shape)
        for block in blocks(len(bias), BLOCK):
            x = gate[:, block].float() + bias[block].float()
            out[:, block] = 0.5 * x * (1 + tanh_term(x, bug)) * up[:, block].float()
        ctx.save_for_backward(gate, up, bias)
        ctx.bug = bug
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out):
        gate, up, bias = ctx.saved_tensors
        grad_gate, grad_up = gate.new_empty(gate.shape), up.new_empty(up.shape)
        grad_bias = zeros(len(bias))
        for block in blocks(len(bias), BLOCK):
            x = gate[:, block].float() + bias[block].float()
            grad, tanh, square = grad_out[:, block].float(), tanh_term(x, ctx.bug), x * x
            if ctx.bug == "square_in_storage_dtype":
                square = square.to(gate.dtype).float()
            inner_slope = SLOPE * (1 + 3 * CUBIC * square)
            slope = 0.5 * (1 + tanh) + 0.5 * x * (1 - tanh * tanh) * inner_slope
            grad_x = grad * up[:, block].float() * slope
            grad_gate[:, block] = grad_x
            grad_up[:, block] = grad * (0.5 * x * (1 + tanh))
            grad_bias[block] = grad_x.sum(0)
        return grad_gate, grad_up, grad_bias.to(bias.dtype), None


def kernel(bug=None):
    def geglu(gate, up, bias):
        return GeGLU.apply(gate, up, bias, bug)

    return geglu


def example(dtype):
    return leaves(dtype, (16, 128), (16, 128), (128,))
