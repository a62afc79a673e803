"""Convolution and pooling nodes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from ...base import unless
from .seen import Readers, Reading, Seen, reading


def _sides(node: Seen, kernel: Sequence[int]) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    rank, mode = len(kernel), node.attribute("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        pads = node.attribute("pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    steps = (node.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    axes = zip(node.x.shape[2:], kernel, *steps, strict=True)
    totals = [max((math.ceil(n / s) - 1) * s + d * (k - 1) + 1 - n, 0) for n, k, s, d in axes]
    befores = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
    return [(before, total - before) for before, total in zip(befores, totals, strict=True)]


def _geometry(
    node: Seen, kernel: Sequence[int], fill: float | None, pooling: bool = False
) -> tuple[Array, dict[str, Any]]:
    """Padding that the op does not take is put into the input, if `fill` can stand for it."""
    x, sides = node.x, _sides(node, kernel)
    uneven = any(before != after for before, after in sides)
    wide = pooling and any(side[0] > k // 2 for side, k in zip(sides, kernel, strict=True))
    if uneven or wide:
        unless(fill is not None, f"its padding is {'uneven' if uneven else 'over half its kernel'}")
        x = np.pad(x, [(0, 0), (0, 0), *sides], constant_values=fill or 0)
        sides = [(0, 0)] * len(sides)
    params = {"stride": node.attribute("strides", 1), "padding": [before for before, _ in sides]}
    if max(dilation := node.attribute("dilations", [1])) > 1:
        params["dilation"] = dilation
    return x, params


def _convolution(node: Seen) -> Reading:
    kernel = node.input(1).shape[2:]
    x, params = _geometry(node, kernel, fill=0)
    groups = node.attribute("group", 1)
    return reading(f"conv{len(kernel)}d", [x, *node.inputs[1:]], groups=groups, **params)


def _transposed_convolution(node: Seen) -> Reading:
    kernel, mode = node.input(1).shape[2:], node.attribute("auto_pad", "NOTSET")
    implied = "output_shape" in node.attributes or mode.startswith("SAME")
    unless(not implied, "its padding is implied")
    _, params = _geometry(node, kernel, fill=None)
    params["output_padding"] = node.attribute("output_padding", 0)
    groups = node.attribute("group", 1)
    return reading(f"conv_transpose{len(kernel)}d", node.inputs, groups=groups, **params)


def _causal_convolution(node: Seen) -> Reading:
    """A depthwise convolution of the past samples, or of zeros, and then the new ones."""
    weight, past, dilation = node.input(1), node.optional(3), node.attribute("dilation", 1)
    if past is None:
        past = np.zeros((*node.x.shape[:2], (weight.shape[2] - 1) * dilation), node.x.dtype)
    op = "conv1d" if node.attribute("activation", "none") == "none" else "conv1d+silu"
    arrays = np.concatenate([past, node.x], 2), weight, node.optional(2)
    return reading(op, arrays, dilation=dilation, groups=len(weight))


def _pool(kind: str, node: Seen, fill: float | None, **params: Any) -> Reading:
    kernel = node.attribute("kernel_shape")
    x, geometry = _geometry(node, kernel, fill, pooling=True)
    params |= {"kernel_size": kernel, "ceil_mode": bool(node.attribute("ceil_mode"))}
    return reading(f"{kind}_pool{len(kernel)}d", [x], **geometry, **params)


def _average_pool(node: Seen) -> Reading:
    unless(max(node.attribute("dilations", [1])) == 1, "it is dilated")
    counted = bool(node.attribute("count_include_pad"))
    return _pool("avg", node, 0 if counted else None, count_include_pad=counted)


def _global_pool(kind: str, node: Seen) -> Reading:
    unless(3 <= node.x.ndim <= 5, "it does not have 1 to 3 spatial axes")
    return reading(f"adaptive_{kind}_pool{node.x.ndim - 2}d", [node.x], output_size=1)


READERS: Readers = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "CausalConvWithState": _causal_convolution,
    "MaxPool": lambda node: _pool("max", node, fill=float(node.x.min(initial=0))),
    "AveragePool": _average_pool,
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "avg"),
}
