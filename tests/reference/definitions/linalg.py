"""Products and attention."""

import mpmath as mp
import numpy as np

from .reduce import softmax


def added_product(input, left, right, beta, alpha):
    return input * mp.mpf(beta) + (left @ right) * mp.mpf(alpha)


def attention(query, key, value, attn_mask, is_causal, scale, enable_gqa):
    if enable_gqa:
        key, value = (x.repeat(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = (query @ key.swapaxes(-1, -2)) * mp.mpf(scale)
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        for row, column in np.ndindex(scores.shape[-2:]):
            if column > row:
                scores[..., row, column] = -mp.inf
    return softmax(scores, -1) @ value


DEFINITIONS = {
    "matmul": lambda input, other: input @ other,
    **dict.fromkeys(("mm", "bmm"), lambda input, mat2: input @ mat2),
    "mv": lambda input, vec: input @ vec,
    "dot": lambda input, tensor: input @ tensor,
    "linear": lambda input, weight, bias: input @ weight.T + (0 if bias is None else bias),
    "addmm": lambda input, mat1, mat2, **scales: added_product(input, mat1, mat2, **scales),
    "addmv": lambda input, mat, vec, **scales: added_product(input, mat, vec, **scales),
    "baddbmm": lambda input, batch1, batch2, **scales: added_product(
        input, batch1, batch2, **scales
    ),
    "einsum": lambda input, other, equation: np.einsum(
        equation, *[x for x in (input, other) if x is not None]
    ),
    "scaled_dot_product_attention": attention,
}
