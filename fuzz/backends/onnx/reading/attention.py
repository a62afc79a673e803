"""The Attention node. Its cache joins the keys, and all its ways to hide a key become one mask."""

from dataclasses import replace
from functools import partial

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from ...base import unless
from .seen import Readers, Reading, Seen, reading

_MASK, _PAST_KEY, _PAST_VALUE, _LENGTHS = range(3, 7)
_WIDE_TYPES = (1, 11)
"""ONNX's codes for float32 and float64."""


def _by_head(heads: int | None, x: Array) -> Array:
    """As [batch, head, position, width]. With three axes, the heads lie side by side."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads or 1, -1).swapaxes(1, 2)


def _after(past: Array | None, new: Array) -> Array:
    return new if past is None else np.concatenate([past, new], 2)


def _visible(node: Seen, rows: int, keys: int) -> Array:
    """Which keys each query may see, going by their positions."""
    past, lengths = node.optional(_PAST_KEY), node.optional(_LENGTHS)
    query, key = np.arange(rows)[:, None], np.arange(keys)
    visible = np.ones((rows, keys), bool)
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        visible = visible & (key < lengths)
    if past is not None:
        query = query + past.shape[2]
    elif lengths is not None:
        query = query + lengths - rows
    if node.attribute("is_causal"):
        visible = visible & (key <= query)
    if (left := node.attribute("left_window_size", -1)) >= 0:
        visible = visible & (key >= query - left)
    if (right := node.attribute("right_window_size", -1)) >= 0:
        visible = visible & (key <= query + right)
    return visible


def _masking(node: Seen, rows: int, keys: int) -> tuple[Array | None, bool]:
    """The op's `attn_mask` and `is_causal`."""
    visible, mask = _visible(node, rows, keys), node.optional(_MASK)
    if mask is None:
        if visible.all():
            return None, False
        if (visible == np.tri(rows, keys, dtype=bool)).all():
            return None, True
        mask = np.zeros(keys)
    elif mask.dtype == bool:
        mask = np.where(mask, 0, -np.inf)
    missing = [(0, 0)] * (mask.ndim - 1) + [(0, keys - mask.shape[-1])]
    mask = np.pad(mask, missing, constant_values=-np.inf)
    return np.where(visible, mask, -np.inf).astype(node.x.dtype), False


def _attention(node: Seen) -> Reading:
    unless(not node.attribute("softcap"), "it caps its scores")
    narrow = node.attribute("softmax_precision", 1) not in _WIDE_TYPES
    unless(not narrow, "it asks for a softmax in 16 bits")
    as_query = partial(_by_head, node.attribute("q_num_heads"))
    as_key = partial(_by_head, node.attribute("kv_num_heads"))
    query = as_query(node.x)
    key = _after(node.optional(_PAST_KEY), as_key(node.input(1)))
    value = _after(node.optional(_PAST_VALUE), as_key(node.input(2)))
    mask, causal = _masking(node, query.shape[2], key.shape[2])
    found = reading(
        "scaled_dot_product_attention",
        [query, key, value, mask],
        is_causal=causal,
        scale=node.attribute("scale"),
        enable_gqa=query.shape[1] != key.shape[1],
    )
    return replace(found, arrange=as_query)


READERS: Readers = {"Attention": _attention}
