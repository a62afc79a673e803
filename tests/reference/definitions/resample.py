"""Reading an image between its pixels. Along one axis, a point's taps are (pixel, weight) pairs."""

import itertools

import mpmath as mp
import numpy as np

from .elementwise import clip
from .reduce import mean
from .windows import adaptive


def tent(offset):
    return max(1 - abs(offset), 0)


def keys(offset, a):
    """The cubic convolution kernel."""
    x = abs(offset)
    if x <= 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


def taps_at(x, cubic):
    first = int(mp.floor(x))
    if cubic:
        return [(i, keys(x - i, -0.75)) for i in range(first - 1, first + 3)]
    return [(i, tent(x - i)) for i in (first, first + 1)]


def sampled(image, taps_by_axis):
    return mp.fsum(
        image[tuple(pixel for pixel, _ in taps)] * mp.fprod(weight for _, weight in taps)
        for taps in itertools.product(*taps_by_axis)
    )


def resizing_taps(position, old, new, factor, mode, align_corners, antialias):
    if align_corners:
        above, below = (old - 1, new - 1) if new > 1 else (0, 1)
    else:
        above, below = (1, factor) if factor else (old, new)
    shift = 0 if mode == "nearest" else 0.5
    edge_based = mp.mpf(position + shift) * above / below
    if mode.startswith("nearest"):
        return [(min(int(edge_based), old - 1), 1)]
    if not antialias:
        x = mp.mpf(position) * above / below if align_corners else edge_based - 0.5
        return [(clip(i, 0, old - 1), weight) for i, weight in taps_at(x, mode == "bicubic")]
    offsets = [(i + 0.5 - edge_based) / max(mp.mpf(above) / below, 1) for i in range(old)]
    weights = [keys(offset, -0.5) if mode == "bicubic" else tent(offset) for offset in offsets]
    return [(i, weight / mp.fsum(weights)) for i, weight in enumerate(weights)]


def interpolate(input, shape, size, scale_factor, recompute_scale_factor, **params):
    if params["mode"] == "area":
        return adaptive(mean)(input, shape, shape[2:])
    factors = [None] * len(shape[2:]) if size or recompute_scale_factor else scale_factor
    taps = [
        [resizing_taps(position, old, new, factor, **params) for position in range(new)]
        for old, new, factor in zip(input.shape[2:], shape[2:], factors, strict=True)
    ]
    images = input.reshape(-1, *input.shape[2:])
    return np.array([sampled(image, own) for image in images for own in itertools.product(*taps)])


def reflected(x, low, high):
    while low < high and not low <= x <= high:
        x = 2 * low - x if x < low else 2 * high - x
    return x


def grid_taps(coordinate, size, mode, padding_mode, align_corners):
    low, high = (0, size - 1) if align_corners else (-0.5, size - 0.5)

    def inside(x):
        if padding_mode == "zeros":
            return x
        return clip(reflected(x, low, high) if padding_mode == "reflection" else x, 0, size - 1)

    x = low + (coordinate + 1) / 2 * (high - low)
    if mode == "bicubic":
        taps = [(int(inside(i)), weight) for i, weight in taps_at(x, cubic=True)]
    else:
        taps = [(int(mp.nint(inside(x))), 1)] if mode == "nearest" else taps_at(inside(x), False)
    return [(i, weight) for i, weight in taps if 0 <= i < size]


def grid_sample(input, grid, **params):
    output = []
    for images, points in zip(input, grid, strict=True):
        taps = [
            [
                grid_taps(x, size, **params)
                for x, size in zip(point[::-1], input.shape[2:], strict=True)
            ]
            for point in points.reshape(-1, grid.shape[-1])
        ]
        output += [sampled(image, own) for image in images for own in taps]
    return np.array(output)


DEFINITIONS = {"interpolate": interpolate, "grid_sample": grid_sample}
