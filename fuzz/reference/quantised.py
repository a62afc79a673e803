"""Conversions by a scale, and products of 8-bit matrices."""

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.steps import (
    either,
    in_any_order,
    matrix_product,
    stepped,
    undefined_where,
)
from ulpfuzz.strategies.dtypes import DTYPES, Array

from .elementwise import inverse


def _each(x: Bounded, input: Bounded, axis: int, block_size: int) -> Bounded:
    """A scale or a zero point, such that it broadcasts to the elements that it is for."""
    if block_size:
        return x.rearranged(lambda a: a.take(np.arange(input.shape[axis]) // block_size, axis))
    return x.reshape(*x.shape, *(1,) * (input.ndim - 1 - axis % input.ndim)) if x.shape else x


def quantize(
    input: Bounded,
    scale: Bounded,
    zero_point: Bounded | None,
    dtype: str,
    axis: int,
    block_size: int,
) -> Bounded:
    target, scale = DTYPES[dtype], _each(scale, input, axis, block_size)
    steps = either(input / scale, input * inverse(scale))
    steps = steps + _each(zero_point, input, axis, block_size) if zero_point else steps

    def saturated(x: Array) -> Array:
        nearest = target.nearest(x) if target.floating else np.rint(x)
        return np.asarray(nearest.clip(target.lowest, target.largest))

    return undefined_where(~np.isfinite(steps.value), stepped(saturated, steps))


def dequantize(
    input: Bounded, scale: Bounded, zero_point: Bounded | None, axis: int, block_size: int
) -> Bounded:
    scale = _each(scale, input, axis, block_size)
    if zero_point is None:
        return input * scale
    zero_point = _each(zero_point, input, axis, block_size)
    return either((input - zero_point) * scale, input * scale - zero_point * scale)


def int_mm(input: Bounded, mat2: Bounded) -> Bounded:
    return matrix_product(input, mat2)


def scaled_mm(
    input: Bounded,
    mat2: Bounded,
    scale_a: Bounded,
    scale_b: Bounded,
    bias: Bounded | None,
    out_dtype: str,
) -> Bounded:
    return matrix_product(input * scale_a, mat2 * scale_b, start=bias)


def weight_int8pack_mm(input: Bounded, weight: Bounded, scales: Bounded) -> Bounded:
    result = matrix_product(input, weight.T * scales)
    return in_any_order(result, input, weight, scales, terms=input.shape[-1])
