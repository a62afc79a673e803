"""Pooling."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice
from ulpfuzz.arithmetic.steps import accumulate, any_between, undefined_where, where, zero
from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.ops.pool import pool_windows
from ulpfuzz.strategies.ops.windows import Window

from .reduce import shares_of_maximum
from .selection import added_at, positions, read_at
from .windows import gather, spread

Outputs = dict[str, Bounded | Choice]


def _kernel_axes(input: Bounded, windows: Sequence[Window]) -> Shape:
    return tuple(range(input.ndim, input.ndim + len(windows)))


def _overlap(windows: Sequence[Window]) -> int:
    """The most windows that hold one input element."""
    return math.prod(min(window.kernel, window.count) for window in windows)


def _divisors(windows: Sequence[Window], params: dict[str, Any]) -> Array:
    if params.get("divisor_override"):
        return np.array(params["divisor_override"])
    counts = np.array(1)
    for w in windows:
        starts = np.arange(w.count) * w.stride - w.before
        low, high = (-w.before, w.size + w.after) if params["count_include_pad"] else (0, w.size)
        inside = np.minimum(starts + w.kernel, high) - np.maximum(starts, low)
        counts = np.multiply.outer(counts, inside)
    return counts


def _average(input: Bounded, **params: Any) -> Bounded:
    windows = pool_windows(input.shape, params)
    axes = _kernel_axes(input, windows)

    def add_up(x: Array) -> Array:
        return input.arithmetic.sum(gather(x, windows), axes).squeeze(axes)

    total = accumulate(add_up, input, math.prod(params["kernel_size"]))
    return total / input.exactly(_divisors(windows, params))


def _average_backward(grad: Bounded, input: Bounded, **params: Any) -> Bounded:
    windows = pool_windows(input.shape, params)
    share = grad / grad.exactly(_divisors(windows, params))
    kernel = tuple(window.kernel for window in windows)

    def add_up(x: Array) -> Array:
        repeated = np.broadcast_to(x.reshape(x.shape + (1,) * len(kernel)), x.shape + kernel)
        return spread(repeated, windows)

    return accumulate(add_up, share, _overlap(windows))


def _candidates(input: Bounded, windows: Sequence[Window]) -> tuple[Bounded, Array]:
    """The elements of each window, and their indices within a plane: -1 in the padding."""
    lowest = -np.inf if input.value.dtype.kind == "f" else -(2**63)
    plane = input.shape[-len(windows) :]
    indices = gather(np.arange(math.prod(plane)).reshape(plane), windows, fill=-1)
    candidates = input.rearranged(lambda x: gather(x, windows))
    return candidates.revalued(gather(input.value, windows, lowest)), indices


def _largest(candidates: Bounded, indices: Array, rank: int, indexed: bool) -> Outputs:
    """Over the last `rank` axes."""
    axes = tuple(range(candidates.ndim)[-rank:])
    # With dilation, a window can miss the input altogether. It has no maximum.
    empty = np.where((indices < 0).all(tuple(range(-rank, 0)), keepdims=True), np.inf, 0)
    peak = candidates.max(axes)
    outputs: Outputs = {"output": peak.widened(empty)}
    if indexed:
        values, radius = candidates.value, candidates.radius
        tied = (
            values == peak.value if radius is EXACT else values + radius >= peak.value - peak.radius
        )
        allowed = np.where((tied | (values != values)) & (indices >= 0), indices, -1)
        usual = allowed.max(axes, keepdims=True)

        def nearest(actual: Array) -> Bounded:
            right = ((allowed == actual) & (allowed >= 0)).any(axes, keepdims=True)
            return peak.exactly(np.where(right, actual, usual)).widened(empty)

        several = (allowed >= 0).sum(axes, keepdims=True) > 1
        outputs["indices"] = Choice(
            nearest(usual), nearest, lambda: undefined_where(several, nearest(usual))
        )
    return outputs


def _largest_backward(
    grad: Bounded,
    candidates: Bounded,
    indices: Array,
    rank: int,
    add_up: Callable[[Bounded], Bounded],
) -> Bounded | Choice:
    """`add_up` takes each candidate's gradient to its place in the input."""
    axes = tuple(range(candidates.ndim)[-rank:])
    least, most = shares_of_maximum(candidates, axes)
    grad = grad.reshape(*grad.shape, *(1,) * rank)
    rising = grad.value > 0
    low = grad * grad.exactly(np.where(rising, least.value, most.value))
    high = grad * grad.exactly(np.where(rising, most.value, least.value))
    reached = (indices >= 0).any(tuple(range(-rank, 0)), keepdims=True)
    total = (grad * grad.exactly(np.asarray(reached))).sum(tuple(range(grad.ndim)[-2 * rank :]))
    return any_between(add_up(low), add_up(high), total.rearranged(lambda x: x.squeeze(axes)))


def _maximum(input: Bounded, **params: Any) -> Outputs:
    windows = pool_windows(input.shape, params)
    return _largest(*_candidates(input, windows), len(windows), params["return_indices"])


def _maximum_backward(grad: Bounded, input: Bounded, **params: Any) -> Bounded | Choice:
    windows = pool_windows(input.shape, params)
    add_up = partial(accumulate, partial(spread, windows=windows), terms=_overlap(windows))
    return _largest_backward(grad, *_candidates(input, windows), len(windows), add_up)


def _stretches(input: Bounded, output_size: Shape) -> tuple[Array, Array]:
    """Adaptive windows as [*positions, *kernel]: indices in a plane or -1, and in the input."""
    rank, indices, inside = len(output_size), np.zeros((), int), np.ones((), bool)
    for axis, (size, count) in enumerate(zip(input.shape[-rank:], output_size, strict=True)):
        starts, ends = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
        spots = starts[:, None] + np.arange((ends - starts).max())
        shape = [n if own == axis else 1 for n in spots.shape for own in range(rank)]
        indices, inside = (
            indices * size + spots.reshape(shape),
            inside & (spots < ends[:, None]).reshape(shape),
        )
    planes = positions(input.shape[:-rank]) * math.prod(input.shape[-rank:])
    return np.where(inside, indices, -1), np.add.outer(planes, indices * inside)


def adaptive_average(input: Bounded, output_size: Shape) -> Bounded:
    (indices, sources), rank = _stretches(input, output_size), len(output_size)
    total = where(indices >= 0, read_at(input, sources), zero(input)).sum(
        tuple(range(sources.ndim)[-rank:])
    )
    return total / input.exactly((indices >= 0).sum(tuple(range(-rank, 0)), keepdims=True))


def adaptive_average_backward(grad: Bounded, input: Bounded, output_size: Shape) -> Bounded:
    (indices, sources), rank = _stretches(input, output_size), len(output_size)
    sizes = (indices >= 0).sum(tuple(range(-rank, 0)), keepdims=True)
    share = grad.reshape(*grad.shape, *(1,) * rank)
    for _ in range(rank - 1):  # A kernel may divide by one axis at a time.
        share = share * grad.exactly(np.ones(()))
    return _returned(input, indices, sources, share / grad.exactly(sizes))


def _returned(input: Bounded, indices: Array, sources: Array, share: Bounded) -> Bounded:
    inside = np.broadcast_to(indices >= 0, sources.shape)
    shares = share.rearranged(lambda x: np.broadcast_to(x, sources.shape)[inside])
    return added_at(input.shape, sources[inside], shares, final=False)


def _adaptive_candidates(input: Bounded, indices: Array, sources: Array) -> Bounded:
    return where(indices >= 0, read_at(input, sources), input.exactly(np.array(-np.inf)))


def _adaptive_maximum(input: Bounded, output_size: Shape, return_indices: bool) -> Outputs:
    indices, sources = _stretches(input, output_size)
    return _largest(
        _adaptive_candidates(input, indices, sources), indices, len(output_size), return_indices
    )


def _adaptive_maximum_backward(
    grad: Bounded, input: Bounded, output_size: Shape, return_indices: bool
) -> Bounded | Choice:
    indices, sources = _stretches(input, output_size)
    candidates, add_up = (
        _adaptive_candidates(input, indices, sources),
        partial(_returned, input, indices, sources),
    )
    return _largest_backward(grad, candidates, indices, len(output_size), add_up)


avg_pool1d = avg_pool2d = avg_pool3d = _average
avg_pool1d_backward = avg_pool2d_backward = avg_pool3d_backward = _average_backward
max_pool1d = max_pool2d = max_pool3d = _maximum
max_pool1d_backward = max_pool2d_backward = max_pool3d_backward = _maximum_backward
adaptive_avg_pool1d = adaptive_avg_pool2d = adaptive_avg_pool3d = adaptive_average
adaptive_avg_pool1d_backward = adaptive_avg_pool2d_backward = adaptive_average_backward
adaptive_avg_pool3d_backward = adaptive_average_backward
adaptive_max_pool1d = adaptive_max_pool2d = adaptive_max_pool3d = _adaptive_maximum
adaptive_max_pool1d_backward = adaptive_max_pool2d_backward = _adaptive_maximum_backward
adaptive_max_pool3d_backward = _adaptive_maximum_backward
