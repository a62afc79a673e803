"""A residual add and an RMSNorm, returning the normalised sum and the sum."""

import torch
from fused.blocks import blocks, leaves, overwrite, rows, zeros
from torch.autograd.function import once_differentiable

BLOCK = 128
ROW_BLOCK = 64
PARTIAL_SLOTS = 8

OPTIONS = {"params": {"eps": [1e-6, 1e-5]}, "shapes": ("B T N", "B T N", "N")}
BUGS = {
    "eps_outside_root": "Adds eps after the square root, which shows on rows of small values.",
    "square_in_storage_dtype": "Squares before the upcast, which overflows float16 from 256.",
    "lost_partials": "Sums only 8 partial weight gradients, which loses every row past 512.",
    "overwrites_residual": "Stores the sum into a contiguous residual, which the caller owns.",
}


def reference(x, residual, weight, eps=1e-6):
    summed = x + residual
    hidden = summed.float()
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + eps)
    return weight * hidden.to(x.dtype), summed


class AddRMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, residual, weight, eps, bug):
        x_rows, residual_rows = rows(x), rows(residual)
        height, width = x_rows.shape
        summed, out = x.new_empty(x.shape), x.new_empty(x.shape)
        summed_rows, out_rows = rows(summed), rows(out)
        squares = zeros(height, 1)
        for block in blocks(width, BLOCK):
            summed_rows[:, block] = x_rows[:, block].float() + residual_rows[:, block].float()
            # The statistic is that of the stored sum, because the backward has no other.
            tile = summed_rows[:, block]
            if bug != "square_in_storage_dtype":
                tile = tile.float()
            squares += (tile * tile).float().sum(-1, keepdim=True)
        if bug == "eps_outside_root":
            rstd = 1 / (torch.sqrt(squares / width) + eps)
        else:
            rstd = torch.rsqrt(squares / width + eps)
        for block in blocks(width, BLOCK):
            out_rows[:, block] = summed_rows[:, block].float() * rstd * weight[block].float()
        if bug == "overwrites_residual":
            overwrite(residual, summed)
        ctx.save_for_backward(summed, weight, rstd)
        ctx.bug = bug
        return out, summed

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out, grad_summed):
        summed, weight, rstd = ctx.saved_tensors
        normed, grad = rows(summed).float() * rstd, rows(grad_out).float()
        height, width = normed.shape
        weighted = grad * weight.float()
        projection = zeros(height, 1)
        for block in blocks(width, BLOCK):
            projection += (weighted[:, block] * normed[:, block]).sum(-1, keepdim=True)
        grad_x = (weighted - normed * (projection / width)) * rstd + rows(grad_summed).float()
        grad_x = grad_x.to(summed.dtype).reshape(summed.shape)

        partials = [(grad[block] * normed[block]).sum(0) for block in blocks(height, ROW_BLOCK)]
        if ctx.bug == "lost_partials":
            partials = partials[:PARTIAL_SLOTS]
        grad_weight = torch.stack(partials).sum(0).to(weight.dtype)
        return grad_x, grad_x.clone(), grad_weight, None, None


def kernel(bug=None):
    def add_rms_norm(x, residual, weight, eps=1e-6):
        return AddRMSNorm.apply(x, residual, weight, eps, bug)

    return add_rms_norm


def example(dtype):
    return leaves(dtype, (2, 8, 128), (2, 8, 128), (128,))
