"""A linear layer and its cross entropy, a chunk of the vocabulary at a time."""

import torch
import torch.nn.functional as F
from fused.blocks import blocks, leaves, online_step, seeded, zeros
from torch.autograd.function import once_differentiable

CHUNK = 128

OPTIONS = {
    "params": {"ignore_index": [-100, 0], "reduction": ["mean", "sum", "none"]},
    "shapes": ("M H", "V H", "M"),
}
BUGS = {
    "mean_counts_ignored": "Divides by every row, which shows when a target is ignored.",
    "ignored_rows_get_gradient": "The backward forgets ignore_index, which shows when it is hit.",
    "scalar_upstream": "Scales all rows by the first upstream value, wrong for reduction 'none'.",
    "dropped_tail": "Leaves the last partial chunk out of the logsumexp, which shows past V = 128.",
}


def reference(x, weight, target, ignore_index=-100, reduction="mean"):
    logits = F.linear(x, weight).float()
    return F.cross_entropy(logits, target, ignore_index=ignore_index, reduction=reduction)


def is_target(target, chunk):
    return target[:, None] == torch.arange(chunk.start, chunk.stop)


class LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target, ignore_index, reduction, bug):
        hidden = x.float()
        total, picked = zeros(len(x), 1), zeros(len(x), 1)
        maximum = torch.full_like(total, -torch.inf)
        for chunk in blocks(len(weight), CHUNK):
            logits = hidden @ weight[chunk].float().T
            picked += logits.where(is_target(target, chunk), 0).sum(-1, keepdim=True)
            if bug == "dropped_tail" and chunk.start > 0 and logits.shape[1] < CHUNK:
                continue
            maximum, weights, rescale = online_step(logits, maximum)
            total = total * rescale + weights.sum(-1, keepdim=True)
        logsumexp = maximum + torch.log(total)

        counted = target != ignore_index
        losses = (logsumexp - picked)[:, 0].where(counted, 0)
        divisor = 1
        if reduction == "mean":
            divisor = len(x) if bug == "mean_counts_ignored" else int(counted.sum())
        ctx.save_for_backward(x, weight, target, counted, logsumexp)
        ctx.divisor, ctx.bug = divisor, bug
        return losses if reduction == "none" else losses.sum() / divisor

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_loss):
        x, weight, target, counted, logsumexp = ctx.saved_tensors
        if ctx.bug == "scalar_upstream":
            grad_loss = grad_loss.flatten()[0]
        grad_rows = (grad_loss / ctx.divisor).expand(len(x))
        if ctx.bug != "ignored_rows_get_gradient":
            grad_rows = grad_rows.where(counted, 0)
        hidden = x.float()
        grad_x, grad_weight = zeros(*x.shape), weight.new_empty(weight.shape)
        for chunk in blocks(len(weight), CHUNK):
            tile = weight[chunk].float()
            probabilities = torch.exp(hidden @ tile.T - logsumexp)
            grad_logits = (probabilities - is_target(target, chunk).float()) * grad_rows[:, None]
            grad_x += grad_logits @ tile
            grad_weight[chunk] = grad_logits.T @ hidden
        return grad_x.to(x.dtype), grad_weight, None, None, None, None


def kernel(bug=None):
    def linear_cross_entropy(x, weight, target, ignore_index=-100, reduction="mean"):
        in_vocabulary = (target >= 0) & (target < len(weight))
        if not (in_vocabulary | (target == ignore_index)).all():
            raise ValueError("a target is neither in the vocabulary nor ignore_index")
        return LinearCrossEntropy.apply(x, weight, target, ignore_index, reduction, bug)

    return linear_cross_entropy


def example(dtype):
    x, weight = leaves(dtype, (32, 16), (128, 16))
    return x, weight, torch.randint(128, (32,), generator=seeded())
