"""A mixture-of-experts router: softmax, the top experts, and their renormalised weights.

Among tied experts the kernel takes the lowest index. `torch.topk` promises no order, so the
reference may rightly choose another, and the gradient follows the choice.
"""

import torch
from fused.blocks import as_if_contiguous, blocks, leaves, online_step, zeros
from torch.autograd.function import once_differentiable

BLOCK = 64

OPTIONS = {"params": {"k": [2, 1, 4]}, "shapes": ("T E",), "dims": {"E": range(4, 257)}}
BUGS = {
    "tie_picks_twice": "Looks each winner up by value, which names one expert twice on a tie.",
    "winner_zeroed": "Retires a winner with 0, so it can win again when the others underflow.",
    "assumes_contiguous_grad": "Ignores the upstream gradient's strides, which shows on a view.",
}


def reference(logits, k=2):
    probabilities = torch.softmax(logits.float(), dim=-1)
    weights, experts = torch.topk(probabilities, k, dim=-1)
    weights = weights / weights.sum(-1, keepdim=True)
    return weights.to(logits.dtype), experts


def softmax(logits):
    total = zeros(len(logits), 1)
    maximum = torch.full_like(total, -torch.inf)
    for block in blocks(logits.shape[1], BLOCK):
        maximum, weights, rescale = online_step(logits[:, block].float(), maximum)
        total = total * rescale + weights.sum(-1, keepdim=True)
    return torch.exp(logits.float() - maximum) / total


class Router(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, k, bug):
        probabilities = softmax(logits)
        remaining = probabilities.clone()
        weights, experts = zeros(len(logits), k), torch.empty(len(logits), k, dtype=torch.int64)
        for rank in range(k):
            best, expert = remaining.max(-1)
            remaining.scatter_(1, expert[:, None], 0.0 if bug == "winner_zeroed" else -1.0)
            if bug == "tie_picks_twice":
                expert = (probabilities == best[:, None]).int().argmax(-1)
            weights[:, rank], experts[:, rank] = best, expert
        weights /= weights.sum(-1, keepdim=True)
        ctx.mark_non_differentiable(experts)
        ctx.save_for_backward(weights, experts)
        ctx.shape, ctx.bug = logits.shape, bug
        return weights.to(logits.dtype, copy=True), experts

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_weights, _grad_experts):
        weights, experts = ctx.saved_tensors
        if ctx.bug == "assumes_contiguous_grad":
            grad_weights = as_if_contiguous(grad_weights)
        # Renormalising cancels the full softmax's denominator, so only the winners get a gradient.
        grad = grad_weights.float()
        grad_winners = weights * (grad - (grad * weights).sum(-1, keepdim=True))
        grad_logits = zeros(*ctx.shape).scatter_add_(1, experts, grad_winners)
        return grad_logits.to(grad_weights.dtype), None, None


def kernel(bug=None):
    def route(logits, k=2):
        if k > logits.shape[1]:
            raise ValueError("k must not exceed the number of experts")
        return Router.apply(logits, k, bug)

    return route


def example(dtype):
    return leaves(dtype, (128, 16))
