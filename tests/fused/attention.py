"""Flash attention. The causal mask aligns the last query with the last key."""

import torch
from fused.blocks import blocks, leaves, online_step, padded, zeros
from torch.autograd.function import once_differentiable

BLOCK = 64

OPTIONS = {
    "params": {"causal": [True, False]},
    "shapes": ("B H L D", "B H S D", "B H S D"),
    "dims": {"D": [16, 32, 64, 128], "L": range(1, 1025), "S": range(1, 1025)},
    # With more queries than keys, the first causal rows would see no key.
    "where": lambda L, S: L <= S,
}
BUGS = {
    "causal_top_left": "Aligns the causal mask with the first key, which shows when L != S.",
    "causal_bound_off_by_one": (
        "Ends the causal loop one key early, which loses the last key when it is alone in a "
        "later block (S = 65, 129, ...)."
    ),
    "missing_rescale": "Never rescales the accumulator, which shows past one block of 64 keys.",
    "unmasked_tail_keys": (
        "Gives the tail's zero keys a share of the softmax, which shows without a causal mask "
        "unless 64 divides S."
    ),
    "scores_in_storage_dtype": (
        "Rounds the unscaled scores to the storage dtype, which overflows float16 when a dot "
        "product passes 65504."
    ),
}


def reference(q, k, v, causal=False):
    scores = torch.matmul(q * q.shape[-1] ** -0.5, k.transpose(-2, -1))
    if causal:
        queries, keys = scores.shape[-2:]
        visible = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
        scores = scores.masked_fill(~visible, float("-inf"))
    probabilities = torch.softmax(scores, dim=-1, dtype=torch.float32).to(q.dtype)
    return torch.matmul(probabilities, v)


def rounded(tile, dtype):
    """Return a tile as a tensor core takes it: in the storage dtype, to be summed in float32."""
    return tile.to(dtype).float()


def key_blocks(keys, causal, bug):
    tiling = blocks(keys, BLOCK)
    if causal and bug == "causal_bound_off_by_one":
        return [block for block in tiling if block.start < max(keys - 1, 1)]
    return tiling


def score_tile(q, k, block, causal, bug):
    scores = q.float() @ k[:, :, block].float().mT
    if bug == "scores_in_storage_dtype":
        scores = rounded(scores, q.dtype)
    scores = scores * q.shape[-1] ** -0.5
    if not causal:
        return scores
    offset = 0 if bug == "causal_top_left" else k.shape[2] - q.shape[2]
    last_visible = torch.arange(q.shape[2])[:, None] + offset
    return scores.masked_fill(torch.arange(block.start, block.stop) > last_visible, -torch.inf)


class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal, bug):
        accumulator, total = zeros(*q.shape), zeros(*q.shape[:-1], 1)
        maximum = torch.full_like(total, -torch.inf)
        for block in key_blocks(k.shape[2], causal, bug):
            scores, values = score_tile(q, k, block, causal, bug), v[:, :, block].float()
            if bug == "unmasked_tail_keys" and not causal:
                scores, values = padded(scores, BLOCK), padded(values.mT, BLOCK).mT
            maximum, weights, rescale = online_step(scores, maximum)
            total = total * rescale + weights.sum(-1, keepdim=True)
            if bug != "missing_rescale":
                accumulator *= rescale
            accumulator += rounded(weights, q.dtype) @ values
        out = (accumulator / total).to(q.dtype)
        ctx.save_for_backward(q, k, v, out, maximum + torch.log(total))
        ctx.causal, ctx.bug = causal, bug
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_out):
        q, k, v, out, logsumexp = ctx.saved_tensors
        scale, grad = q.shape[-1] ** -0.5, grad_out.float()
        delta = (grad * out.float()).sum(-1, keepdim=True)
        grad_q, grad_k, grad_v = zeros(*q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
        for block in key_blocks(k.shape[2], ctx.causal, ctx.bug):
            probabilities = torch.exp(score_tile(q, k, block, ctx.causal, ctx.bug) - logsumexp)
            grad_v[:, :, block] = rounded(probabilities, q.dtype).mT @ grad
            grad_probabilities = grad @ v[:, :, block].float().mT
            grad_scores = rounded(probabilities * (grad_probabilities - delta), q.dtype)
            grad_k[:, :, block] = grad_scores.mT @ q.float() * scale
            grad_q += grad_scores @ k[:, :, block].float()
        return (grad_q * scale).to(q.dtype), grad_k, grad_v, None, None


def kernel(bug=None):
    def flash_attention(q, k, v, causal=False):
        if causal and q.shape[2] > k.shape[2]:
            raise ValueError("causal attention needs at least as many keys as queries")
        return FlashAttention.apply(q, k, v, causal, bug)

    return flash_attention


def example(dtype):
    return leaves(dtype, *[(1, 2, 64, 16)] * 3)
