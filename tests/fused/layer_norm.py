"""LayerNorm over the last axis, with a two-pass variance."""

import torch
import torch.nn.functional as F
from fused.blocks import as_if_contiguous, blocks, leaves, padded, rows, zeros
from torch.autograd.function import once_differentiable

BLOCK = 128
ROW_BLOCK = 32

OPTIONS = {"params": {"eps": [1e-5, 1e-6]}}
BUGS = {
    "one_pass_variance": "Takes E[x^2] - E[x]^2, which cancels when the mean dwarfs the spread.",
    "tail_in_variance": (
        "Centres the tail's zero lanes too, which inflates the variance unless 128 divides the "
        "width."
    ),
    "narrow_accumulator": (
        "Accumulates the weight and bias gradients in the storage dtype, which drifts over many "
        "16-bit rows."
    ),
    "ignores_weight_stride": "Reads the weight as if contiguous, which shows when it is strided.",
}


def reference(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def statistics(x, eps, bug):
    height, width = x.shape
    total, squares = zeros(height, 1), zeros(height, 1)
    for block in blocks(width, BLOCK):
        total += x[:, block].float().sum(-1, keepdim=True)
    mean = total / width
    for block in blocks(width, BLOCK):
        tile = x[:, block].float()
        if bug == "tail_in_variance":
            tile = padded(tile, BLOCK)
        if bug != "one_pass_variance":
            tile = tile - mean
        squares += (tile * tile).sum(-1, keepdim=True)
    variance = squares / width
    if bug == "one_pass_variance":
        variance = (variance - mean * mean).clamp_min(0)
    return mean, torch.rsqrt(variance + eps)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps, bug):
        if bug == "ignores_weight_stride":
            weight = as_if_contiguous(weight)
        x_rows, out = rows(x), x.new_empty(x.shape)
        mean, rstd = statistics(x_rows, eps, bug)
        for block in blocks(x.shape[-1], BLOCK):
            normed = (x_rows[:, block].float() - mean) * rstd
            rows(out)[:, block] = normed * weight[block].float() + bias[block].float()
        ctx.save_for_backward(x, weight, mean, rstd)
        ctx.bug = bug
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out):
        x, weight, mean, rstd = ctx.saved_tensors
        normed, grad = (rows(x).float() - mean) * rstd, rows(grad_out).float()
        height, width = normed.shape
        weighted = grad * weight.float()
        projection, total = zeros(height, 1), zeros(height, 1)
        for block in blocks(width, BLOCK):
            projection += (weighted[:, block] * normed[:, block]).sum(-1, keepdim=True)
            total += weighted[:, block].sum(-1, keepdim=True)
        grad_x = (weighted - (normed * projection + total) / width) * rstd

        accumulator = x.dtype if ctx.bug == "narrow_accumulator" else torch.float32
        grad_weight, grad_bias = zeros(width).to(accumulator), zeros(width).to(accumulator)
        for block in blocks(height, ROW_BLOCK):
            grad_weight += (grad[block] * normed[block]).sum(0)
            grad_bias += grad[block].sum(0)
        grad_x = grad_x.to(x.dtype).reshape(x.shape)
        return grad_x, grad_weight.to(x.dtype), grad_bias.to(x.dtype), None, None


def kernel(bug=None):
    def layer_norm(x, weight, bias, eps=1e-5):
        if not weight.shape == bias.shape == x.shape[-1:]:
            raise ValueError("weight and bias must be as long as the last axis of x")
        return LayerNorm.apply(x, weight, bias, eps, bug)

    return layer_norm


def example(dtype):
    return leaves(dtype, (32, 128), (128,), (128,))
