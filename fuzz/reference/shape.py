"""Ops that only move elements."""

import math

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.steps import where
from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.ops.shape import margins

from .selection import added_at, positions, read_at


def _sources(shape: Shape, pad: Shape, mode: str) -> Array:
    """The position that each output element is read from, or -1."""
    sides = margins(pad, len(shape))
    kept = positions(shape)[tuple(slice(max(-a, 0), min(b, 0) or None) for a, b in sides)]
    added = [(max(a, 0), max(b, 0)) for a, b in sides]
    if mode == "constant":
        return np.pad(kept, added, constant_values=-1)
    return np.pad(kept, added, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))  # type: ignore[call-overload,no-any-return]


def pad(input: Bounded, pad: Shape, mode: str, value: float) -> Bounded:
    sources = _sources(input.shape, pad, mode)
    fill = input.lift(value) if value and math.isfinite(value) else input.exactly(np.array(value))
    moved = read_at(input, sources) if math.prod(input.shape) else input.exactly(sources)
    return where(sources < 0, fill, moved)


def pad_backward(grad: Bounded, input: Bounded, pad: Shape, mode: str, value: float) -> Bounded:
    sources = _sources(input.shape, pad, mode)
    return added_at(input.shape, sources[sources >= 0], grad.rearranged(lambda x: x[sources >= 0]))


def transpose(input: Bounded, dim0: int, dim1: int) -> Bounded:
    return input.rearranged(lambda x: x.swapaxes(dim0, dim1))


def transpose_backward(grad: Bounded, input: Bounded, dim0: int, dim1: int) -> Bounded:
    return transpose(grad, dim0, dim1)
