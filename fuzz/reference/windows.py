"""Sliding windows over the last axes of an array, for convolution and pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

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
    shape = *x.shape[:-rank], *(w.count for w in windows), *(w.kernel for w in windows)
    steps = list(zip(padded.strides[-rank:], windows, strict=True))
    moves = *(step * w.stride for step, w in steps), *(step * w.dilation for step, w in steps)
    return as_strided(padded, shape, (*padded.strides[:-rank], *moves), writeable=False)


def taps(windows: Sequence[Window]) -> Iterator[Shape]:
    """The positions within the kernel."""
    return itertools.product(*(range(window.kernel) for window in windows))


def _positions(windows: Sequence[Window]) -> Iterator[Shape]:
    return itertools.product(*(range(window.count) for window in windows))


def scatter(parts: Iterator[Array], windows: Sequence[Window]) -> Array:
    """The transpose of `gather`: add up one array [..., *positions] for each of the `taps`."""
    starts = ([t * w.dilation for t, w in zip(tap, windows, strict=True)] for tap in taps(windows))
    return _added(parts, starts, [window.stride for window in windows], windows)


def scatter_whole(parts: Iterator[Array], windows: Sequence[Window]) -> Array:
    """Like `scatter`, with one array [..., *kernel] for each position of the window."""
    starts = (
        [p * w.stride for p, w in zip(at, windows, strict=True)] for at in _positions(windows)
    )
    return _added(parts, starts, [window.dilation for window in windows], windows)


def spread(x: Array, windows: Sequence[Window]) -> Array:
    """The transpose of `gather`, on [..., *positions, *kernel], by the shorter of both loops."""
    if math.prod(w.kernel for w in windows) <= math.prod(w.count for w in windows):
        return scatter((x[last(*tap)] for tap in taps(windows)), windows)
    kernel = [slice(None)] * len(windows)
    return scatter_whole((x[last(*at, *kernel)] for at in _positions(windows)), windows)


def _added(
    parts: Iterator[Array], starts: Iterator[list[int]], steps: list[int], windows: Sequence[Window]
) -> Array:
    total, rank = None, len(windows)
    for start, part in zip(starts, parts, strict=True):
        if total is None:
            total = np.zeros((*part.shape[:-rank], *(w.padded for w in windows)), part.dtype)
        spans = zip(start, part.shape[-rank:], steps, strict=True)
        total[last(*(slice(at, at + (n - 1) * step + 1, step) for at, n, step in spans))] += part
    assert total is not None
    return np.asarray(total[_interior(windows)])
