"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ulpfuzz.oracle.bounded import EXACT, Bounded, Choice
from ulpfuzz.oracle.steps import accumulate, any_between
from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.ops.pool import pool_windows
from ulpfuzz.strategies.ops.windows import Window

from .reduce import shares_of_maximum
from .windows import gather, last, scatter, taps


def _kernel_axes(input: Bounded, windows: Sequence[Window]) -> Shape:
    return tuple(range(input.ndim, input.ndim + len(windows)))


def _overlap(windows: Sequence[Window]) -> int:
    """The most windows that hold one input element."""
    return math.prod(min(window.kernel, window.count) for window in windows)


def _divisors(windows: Sequence[Window], params: dict[str, Any]) -> Array:
    if params["divisor_override"]:
        return np.array(params["divisor_override"])
    counts = np.array(1)
    for w in windows:
        starts = np.arange(w.count) * w.stride - w.before
        low, high = (-w.before, w.size + w.after) if params["count_include_pad"] else (0, w.size)
        inside = np.minimum(starts + w.kernel, high) - np.maximum(starts, low)
        counts = np.multiply.outer(counts, inside)
    return counts


def avg_pool2d(input: Bounded, **params: Any) -> Bounded:
    windows = pool_windows(input.shape, params)
    axes = _kernel_axes(input, windows)

    def add_up(x: Array) -> Array:
        return input.arithmetic.sum(gather(x, windows), axes).squeeze(axes)

    total = accumulate(add_up, input, math.prod(params["kernel_size"]))
    return total / input.exactly(_divisors(windows, params))


def avg_pool2d_backward(grad: Bounded, input: Bounded, **params: Any) -> Bounded:
    windows = pool_windows(input.shape, params)
    share = grad / grad.exactly(_divisors(windows, params))
    return accumulate(
        lambda x: scatter((x for _ in taps(windows)), windows), share, _overlap(windows)
    )


def _candidates(input: Bounded, windows: Sequence[Window]) -> tuple[Bounded, Array]:
    """The elements of each window, and their indices within a plane: -1 in the padding."""
    lowest = -np.inf if input.value.dtype.kind == "f" else -(2**63)
    radius = EXACT if input.radius is EXACT else gather(input.radius, windows)
    plane = input.shape[-len(windows) :]
    indices = gather(np.arange(math.prod(plane)).reshape(plane), windows, fill=-1)
    return Bounded(gather(input.value, windows, lowest), radius, input.arithmetic), indices


def max_pool2d(input: Bounded, **params: Any) -> dict[str, Bounded | Choice]:
    windows = pool_windows(input.shape, params)
    axes = _kernel_axes(input, windows)
    candidates, indices = _candidates(input, windows)
    # With dilation, a window can miss the input altogether. It has no maximum.
    empty = np.where((indices < 0).all(tuple(range(-len(windows), 0)), keepdims=True), np.inf, 0)
    peak = candidates.max(axes)
    outputs: dict[str, Bounded | Choice] = {"output": peak.widened(empty)}
    if params["return_indices"]:
        values, radius = candidates.value, candidates.radius
        tied = (
            values == peak.value if radius is EXACT else values + radius >= peak.value - peak.radius
        )
        allowed = np.where((tied | (values != values)) & (indices >= 0), indices, -1)
        usual = allowed.max(axes, keepdims=True)

        def nearest(actual: Array) -> Bounded:
            right = ((allowed == actual) & (allowed >= 0)).any(axes, keepdims=True)
            return input.exactly(np.where(right, actual, usual)).widened(empty)

        outputs["indices"] = Choice(nearest(usual), nearest)
    return outputs


def max_pool2d_backward(grad: Bounded, input: Bounded, **params: Any) -> Bounded | Choice:
    windows = pool_windows(input.shape, params)
    axes, plane = _kernel_axes(input, windows), tuple(range(input.ndim)[-len(windows) :])
    candidates, indices = _candidates(input, windows)
    least, most = shares_of_maximum(candidates, axes)
    grad = grad.reshape(*grad.shape, *(1 for _ in windows))
    rising = grad.value > 0
    low = grad * grad.exactly(np.where(rising, least.value, most.value))
    high = grad * grad.exactly(np.where(rising, most.value, least.value))

    def add_up(x: Array) -> Array:
        return scatter((x[last(*tap)] for tap in taps(windows)), windows)

    reached = (indices >= 0).any(tuple(range(-len(windows), 0)), keepdims=True)
    total = (
        (grad * grad.exactly(np.asarray(reached)))
        .sum((*plane, *axes))
        .rearranged(lambda x: x.squeeze(axes))
    )
    low, high = (accumulate(add_up, x, _overlap(windows)) for x in (low, high))
    return any_between(low, high, total)
