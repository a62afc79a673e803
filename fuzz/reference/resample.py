"""Reading an image between its pixels. A coordinate has a radius too, and so have its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.steps import (
    choose,
    joined,
    undefined_unless_finite,
    undefined_where,
    where,
    without_rounding,
    zero,
)
from ulpfuzz.strategies.dtypes import Array, Shape

from .elementwise import Gradients, clipped, magnitude, positive_part
from .pool import adaptive_average, adaptive_average_backward
from .selection import added_at, positions, read_at

_CUBIC, _CUBIC_ANTIALIASED = -0.75, -0.5
_FARTHEST = 2**30
"""Beyond this, a coordinate's integer part may overflow."""


def _tent(offset: Bounded) -> Bounded:
    return positive_part(1 - magnitude(offset))


def _tent_slope(offset: Bounded) -> Bounded:
    inner = choose(offset, 0, offset.lift(1), offset.lift(-1), kink=True)
    return choose(magnitude(offset), 1, inner, zero(offset), kink=True)


def _cubic(offset: Bounded, a: float = _CUBIC) -> Bounded:
    x = magnitude(offset)
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return choose(x, 1, near, choose(x, 2, far, zero(x)))


def _cubic_slope(offset: Bounded, a: float = _CUBIC) -> Bounded:
    x = magnitude(offset)
    near, far = (3 * (a + 2) * x - 2 * (a + 3)) * x, (3 * a * x - 10 * a) * x + 8 * a
    slope = choose(x, 1, near, choose(x, 2, far, zero(x)))
    return choose(offset, 0, -slope, slope)


def _around(centre: Bounded, reach: int) -> tuple[Array, Bounded]:
    """The pixels within `reach`, and one more for a coordinate in doubt; and their offsets."""
    nearest = np.rint(np.nan_to_num(centre.value).clip(-_FARTHEST, _FARTHEST)).astype(np.int64)
    pixels = nearest[..., None] + np.arange(-reach, reach + 1)
    return pixels, centre.reshape(*centre.shape, 1) - centre.exactly(pixels)


def _nearest(centre: Bounded, in_doubt: bool) -> tuple[Array, Bounded]:
    """A weight of 1 for the pixel whose cell [i, i + 1) holds the coordinate."""
    first = np.floor(np.nan_to_num(centre.value).clip(-_FARTHEST, _FARTHEST))[..., None]
    pixels = first + np.arange(-1, 2)
    x, radius = (
        centre.value[..., None],
        np.broadcast_to(centre.radius, centre.shape)[..., None] * in_doubt,
    )
    possible = (x + radius >= pixels) & (x - radius < pixels + 1)
    doubt = possible & (possible.sum(-1, keepdims=True) > 1)
    return pixels.astype(np.int64), centre.exactly(pixels == first).widened(doubt * 1.0)


def _axis_weights(
    like: Bounded, size: int, count: int, factor: float | None, params: dict[str, Any]
) -> tuple[Array, Bounded]:
    """For each output position along one axis, some input positions and their weights."""
    mode, aligned = params["mode"], params["align_corners"]
    ratio = (size - 1, max(count - 1, 1)) if aligned else (1, factor) if factor else (size, count)
    scale = like.lift(ratio[0] * (count > 1 or not aligned)) / like.exactly(np.array(ratio[1]))
    steps, cubic = like.exactly(np.arange(count) + 0.5 * (mode != "nearest")), mode == "bicubic"
    if mode.startswith("nearest"):
        # A scale with few bits multiplies exactly.
        pixels, weights = _nearest(
            scale * steps, in_doubt=bool(scale.value * 64 % 1 or size > 1 << 16)
        )
        return pixels.clip(0, size - 1), weights
    if not params["antialias"]:
        centre = scale * like.exactly(np.arange(count)) if aligned else scale * steps - 0.5
        pixels, offsets = _around(centre, 1 + cubic)
        return pixels.clip(0, size - 1), _cubic(offsets) if cubic else _tent(offsets)
    width = clipped(scale, 1, None)
    pixels, offsets = _around(scale * steps - 0.5, int(np.ceil((1 + cubic) * width.value + 0.5)))
    weights = _cubic(offsets / width, _CUBIC_ANTIALIASED) if cubic else _tent(offsets / width)
    weights = where((pixels >= 0) & (pixels < size), weights, zero(like))
    return pixels.clip(0, size - 1), weights / weights.sum((1,))


def _passes(input: Bounded, params: dict[str, Any]) -> list[tuple[Shape, Array, Bounded]]:
    """For each spatial axis, from the last: the shape before it, what is read, and its weights."""
    shape, result = input.shape, []
    for axis in reversed(range(2, input.ndim)):
        factor = params["scale_factor"] and params["scale_factor"][axis - 2]
        count = int(shape[axis] * factor) if factor else params["size"][axis - 2]
        given = None if params["recompute_scale_factor"] else factor
        pixels, weights = _axis_weights(input, shape[axis], count, given, params)
        sources = np.moveaxis(positions(shape).take(pixels, axis), axis + 1, -1)
        result.append(
            (
                shape,
                sources,
                weights.reshape(count, *(1,) * (input.ndim - axis - 1), pixels.shape[1]),
            )
        )
        shape = sources.shape[:-1]
    return result


def _weighted(x: Bounded, weights: Bounded) -> Bounded:
    """A weight that is certainly zero takes nothing, even from an infinity."""
    return where((weights.value == 0) & (weights.radius == 0), zero(x), x * weights)


def _area(input: Bounded, params: dict[str, Any]) -> Shape:
    return params["size"] or tuple(
        int(n * f) for n, f in zip(input.shape[2:], params["scale_factor"], strict=True)
    )


def interpolate(input: Bounded, **params: Any) -> Bounded:
    if params["mode"] == "area":
        return adaptive_average(input, _area(input, params))
    x = input
    for _, sources, weights in _passes(input, params):
        x = _weighted(read_at(x, sources), weights).sum((input.ndim,)).reshape(*sources.shape[:-1])
    return x if params["mode"].startswith("nearest") else _if_finite(x, input)


def _if_finite(result: Bounded, *operands: Bounded) -> Bounded:
    """Kernels differ in which pixels they multiply by a weight of zero."""
    return undefined_where(np.array(not all(np.isfinite(x.value).all() for x in operands)), result)


def interpolate_backward(grad: Bounded, input: Bounded, **params: Any) -> Bounded:
    if params["mode"] == "area":
        return adaptive_average_backward(grad, input, _area(input, params))
    x, passes = grad, _passes(input, params)
    for shape, sources, weights in reversed(passes):
        x = added_at(shape, sources, _weighted(x.reshape(*x.shape, 1), weights), final=False)
    return _if_finite(x, grad)


def _reflected(x: Array, low: float, high: float) -> Array:
    span = high - low
    return np.asarray(high - np.abs((x - low) % (2 * span) - span)) if span else np.zeros_like(x)


@dataclass(frozen=True)
class _Axis:
    """For each point of a grid: pixels along one axis, their weights, and those weights' slopes."""

    pixels: Array
    weights: Bounded
    slopes: Bounded


def _grid_axis(
    grid: Bounded, size: int, mode: str, padding_mode: str, align_corners: bool | None
) -> _Axis:
    stretch, edge = (size - 1 if align_corners else size) / 2, 0 if align_corners else 0.5
    x = (grid + 1) * stretch - edge
    x = undefined_where(~(np.abs(x.value) < _FARTHEST), x)
    rate = spread = x.exactly(np.full(x.shape, stretch))

    def mirror(values: Array) -> Array:
        return _reflected(values, -edge, size - 1 + edge)

    if mode != "bicubic" and padding_mode != "zeros":
        if padding_mode == "reflection":
            at, step = x.value + np.zeros(()), 2 * x.radius + 1e-9  # In float64 at least.
            ahead, behind = (mirror(at + side * step) - mirror(at) for side in (1, -1))
            rate = (spread * x.exactly(np.sign(ahead))).widened(2 * stretch * (ahead * behind >= 0))
            x = without_rounding(mirror, x + 2 * size - 2 * size)
        rate = choose(x, 0, zero(x), choose(x, size - 1, rate, zero(x), kink=True), kink=True)
        x = clipped(x, 0, size - 1)
    if mode == "nearest":
        pixels, weights = _nearest(x + 0.5, in_doubt=True)
        weights, slopes = weights.widened(np.where(x.radius < 1, 0, np.inf)[..., None]), zero(x)
    else:
        pixels, offsets = _around(x, 2 if mode == "bicubic" else 1)
        curves = (_cubic, _cubic_slope) if mode == "bicubic" else (_tent, _tent_slope)
        weights, slopes = (
            curve(offsets).widened(np.where(offsets.radius < 0.25, 0, np.inf)) for curve in curves
        )
    slopes = slopes * rate.reshape(*rate.shape, 1)
    if padding_mode == "zeros":
        outside = ((pixels < 0) | (pixels >= size)) & (weights.radius < np.inf)
        weights, slopes = (where(outside, zero(x), factor) for factor in (weights, slopes))
    elif padding_mode == "reflection":
        pixels = np.rint(mirror(pixels)).astype(np.int64)
    return _Axis(pixels.clip(0, size - 1), weights, slopes)


class _Sampling:
    """Arrays here are [batch, channel, point, *taps]."""

    def __init__(self, input: Bounded, grid: Bounded, params: dict[str, Any]) -> None:
        self.rank, (batch, channels, *space) = input.ndim - 2, input.shape
        points = grid.rearranged(
            lambda x: x.reshape(batch, 1, math.prod(grid.shape[1:-1]), self.rank)
        )
        # A grid lists its coordinates from the last axis.
        self.axes = [
            _grid_axis(read_at(points, positions(points.shape)[..., -1 - axis]), size, **params)
            for axis, size in enumerate(space)
        ]
        self.taps = tuple(range(3, 3 + self.rank))
        self.sources = positions((batch, channels, 1, *(1,) * self.rank))
        for axis, (size, own) in enumerate(zip(space, self.axes, strict=True)):
            self.sources = self.sources * size + self._along(axis)(own.pixels)
        self.pixels = read_at(input, self.sources)

    def _along(self, axis: int) -> Callable[[Array], Array]:
        return lambda x: np.expand_dims(x, [tap for tap in self.taps if tap != 3 + axis])

    def weights(self, differentiated: int | None = None) -> Bounded:
        first, *rest = (
            (own.slopes if axis == differentiated else own.weights).rearranged(self._along(axis))
            for axis, own in enumerate(self.axes)
        )
        for factor in rest:
            first = first * factor
        return first


def grid_sample(input: Bounded, grid: Bounded, **params: Any) -> Bounded:
    sampling = _Sampling(input, grid, params)
    return _if_finite(
        undefined_unless_finite((sampling.pixels * sampling.weights()).sum(sampling.taps)), input
    )


def grid_sample_backward(grad: Bounded, input: Bounded, grid: Bounded, **params: Any) -> Gradients:
    sampling = _Sampling(input, grid, params)
    grad = grad.reshape(*sampling.sources.shape[:3], *(1,) * sampling.rank)
    slopes = [
        (grad * sampling.pixels * sampling.weights(axis)).sum((1, *sampling.taps))
        for axis in reversed(range(sampling.rank))
    ]
    towards_grid = joined(slopes, -1)
    towards_input = added_at(input.shape, sampling.sources, grad * sampling.weights(), final=False)
    lost = np.array(not (sampling.weights().radius < np.inf).all())
    return {
        "input": undefined_where(lost, _if_finite(towards_input, grad)),
        "grid": _if_finite(towards_grid, input, grad),
    }
