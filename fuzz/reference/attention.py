"""Attention. Matrix hardware takes the weights in the storage dtype, so they count as stored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.library import exp
from ulpfuzz.arithmetic.steps import (
    centre,
    in_any_order,
    matrix_product,
    saturating,
    stored,
    undefined_unless_finite,
    undefined_where,
    where,
)
from ulpfuzz.strategies.dtypes import Array

from .elementwise import Gradients
from .reduce import logsumexp


@dataclass(frozen=True)
class _Heads:
    """With one more axis, for the query heads that share a key."""

    query: Bounded
    key: Bounded
    value: Bounded
    weights: Bounded

    @property
    def output(self) -> Bounded:
        # A fused kernel adds up before it divides by the sum of the weights.
        return in_any_order(
            matrix_product(self.weights, self.value), self.value, terms=self.key.shape[-2]
        )


def _heads(
    query: Bounded,
    key: Bounded,
    value: Bounded,
    attn_mask: Bounded | None,
    is_causal: bool,
    scale: float,
    enable_gqa: bool,
) -> _Heads:
    batch, full = key.shape[:-2], (*query.shape[:-1], key.shape[-2])
    group = math.prod(query.shape[:-2]) // math.prod(batch) if all(batch) else 1
    query = query.reshape(*batch, group, *query.shape[-2:])
    key, value = (x.reshape(*batch, 1, *x.shape[-2:]) for x in (key, value))
    # A kernel may scale both operands by the root.
    root = math.sqrt(abs(scale))
    scores = matrix_product(query * math.copysign(root, scale), (key * root).T)
    scores = undefined_unless_finite(in_any_order(scores, query, key, scale, terms=key.shape[-1]))
    if attn_mask:
        scores = scores + attn_mask.rearranged(
            lambda x: np.broadcast_to(x, full).reshape(scores.shape)
        )
    if is_causal:
        scores = where(np.tri(*full[-2:], dtype=bool), scores, scores.exactly(np.array(-np.inf)))
    # A row that is wholly masked has no weights.
    total = undefined_unless_finite(logsumexp(scores, (-1,), True))
    return _Heads(query, key, value, stored(saturating(exp(scores - total))))


def _finite(x: Bounded) -> Array:
    return np.asarray(np.isfinite(x.value).all())


def scaled_dot_product_attention(**arguments: Any) -> Bounded:
    heads = _heads(**arguments)
    return undefined_where(~_finite(heads.key), undefined_unless_finite(heads.output))


def scaled_dot_product_attention_backward(grad: Bounded, **arguments: Any) -> Gradients:
    heads, scale = _heads(**arguments), arguments["scale"]
    output, shared = stored(heads.output), heads.key.shape[:-2]
    grad = grad.reshape(*output.shape)
    along = (grad * output).sum((output.ndim - 1,))
    slope = stored(heads.weights * centre(matrix_product(grad, heads.value.T), along)) * scale
    gradients = {
        "query": matrix_product(slope, heads.key),
        "key": matrix_product(slope.T, heads.query, batch=shared),
        "value": matrix_product(heads.weights.T, grad, batch=shared),
    }
    finite = np.all([_finite(x) for x in (heads.query, heads.key, heads.value, grad)])
    return {name: undefined_where(~np.asarray(finite), x) for name, x in gradients.items()}
