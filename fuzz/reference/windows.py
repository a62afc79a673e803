"""Sliding windows over the last axes of an array, for convolution and pooling."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.ops.windows import Window


def last(*parts: slice | int) -> tuple[Any, ...]:
    """An index into the last axes."""
    return ..., *parts


def _interior(windows: Sequence[Window]) -> tuple[Any, ...]:
    return last(*(slice(window.before, window.before + window.size) for window in windows))


def gather(x: Array, windows: Sequence[Window], fill: float = 0) -> Array:
    """A view with the axes [..., *positions, *kernel]. The padding holds `fill`."""
    rank = len(windows)
    padded = np.full((*x.shape[:-rank], *(window.padded for window in windows)), fill, x.dtype)
    padded[_interior(windows)] = x
    extents = tuple(window.extent for window in windows)
    view = sliding_window_view(padded, extents, tuple(range(-rank, 0)))
    positions = (slice(0, w.count * w.stride, w.stride) for w in windows)
    return np.asarray(view[last(*positions, *(slice(None, None, w.dilation) for w in windows))])


def taps(windows: Sequence[Window]) -> Iterator[Shape]:
    """The positions within the kernel."""
    return itertools.product(*(range(window.kernel) for window in windows))


def scatter(parts: Iterator[Array], windows: Sequence[Window]) -> Array:
    """The transpose of `gather`: add up one array [..., *positions] for each of the `taps`."""
    total = None
    for tap, part in zip(taps(windows), parts, strict=True):
        if total is None:
            shape = (*part.shape[: -len(windows)], *(window.padded for window in windows))
            total = np.zeros(shape, part.dtype)
        spots = (
            slice(t * w.dilation, t * w.dilation + (w.count - 1) * w.stride + 1, w.stride)
            for t, w in zip(tap, windows, strict=True)
        )
        total[last(*spots)] += part
    assert total is not None
    return np.asarray(total[_interior(windows)])
