"""An online softmax of scaled scores, without those where the mask is true."""

import torch
from fused.blocks import as_if_contiguous, blocks, leaves, online_step, seeded, zeros
from torch.autograd.function import once_differentiable

BLOCK = 64

OPTIONS = {"params": {"scale": [0.125, 1.0, 2.5]}}
BUGS = {
    "no_max_subtraction": "Exponentiates raw scores, which is NaN once a scaled one passes 88.7.",
    "finite_fill": "Masks with -10000, which leaks when the unmasked scores are as low as that.",
    "masked_first_block": "Takes -inf - -inf, which is NaN when a row's first 64 are all masked.",
    "ignores_mask_strides": "Reads the mask as if contiguous, which shows when it is a view.",
}


def reference(x, mask, scale=1.0):
    scores = (x.float() * scale).masked_fill(mask, float("-inf"))
    return torch.softmax(scores, dim=-1).to(x.dtype)


class MaskedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, mask, scale, bug):
        if bug == "ignores_mask_strides":
            mask = as_if_contiguous(mask)
        mask = mask.expand(x.shape)
        fill = -10000.0 if bug == "finite_fill" else -torch.inf

        def load(block):
            return (x[..., block].float() * scale).masked_fill(mask[..., block], fill)

        total = zeros(*x.shape[:-1], 1)
        maximum = torch.full_like(total, -torch.inf)
        for block in blocks(x.shape[-1], BLOCK):
            scores = load(block)
            maximum, weights, rescale = online_step(scores, maximum)
            if bug == "no_max_subtraction":
                maximum, weights, rescale = torch.zeros_like(total), torch.exp(scores), 1
            if bug == "masked_first_block":
                weights = torch.exp(scores - maximum)
            total = total * rescale + weights.sum(-1, keepdim=True)
        out = x.new_empty(x.shape)
        for block in blocks(x.shape[-1], BLOCK):
            out[..., block] = torch.exp(load(block) - maximum) / total
        ctx.save_for_backward(out, mask)
        ctx.scale = scale
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out):
        out, mask = ctx.saved_tensors
        delta = zeros(*out.shape[:-1], 1)
        for block in blocks(out.shape[-1], BLOCK):
            delta += (grad_out[..., block].float() * out[..., block].float()).sum(-1, keepdim=True)
        grad_x = out.new_empty(out.shape)
        for block in blocks(out.shape[-1], BLOCK):
            tile = out[..., block].float() * (grad_out[..., block].float() - delta) * ctx.scale
            # A wholly masked row has NaN probabilities, but its gradient is zero.
            grad_x[..., block] = tile.masked_fill(mask[..., block], 0)
        return grad_x, None, None, None


def kernel(bug=None):
    def masked_softmax(x, mask, scale=1.0):
        return MaskedSoftmax.apply(x, mask, scale, bug)

    return masked_softmax


def example(dtype):
    (x,) = leaves(dtype, (2, 4, 8, 64))
    return x, torch.rand(2, 1, 8, 64, generator=seeded()) < 0.25
