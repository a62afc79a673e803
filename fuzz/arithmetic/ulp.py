"""Distances in units in the last place."""

import numpy as np

from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from .recording import arrayed

_EXPONENT = np.uint64(0x7FF << 52)


def spacing(exact: Array, dtype: DType) -> Array:
    """One ULP: the gap between neighbouring values of `dtype` at the size of `exact`."""
    if not dtype.floating:
        return np.ones(exact.shape)
    size = np.fmin(np.maximum(np.abs(exact), dtype.smallest_normal), dtype.largest)
    if size.dtype == np.float64:  # Its exponent's bits alone are the power of two below it.
        return arrayed((size.view(np.uint64) & _EXPONENT).view(np.float64) * (2 * dtype.unit))
    return np.asarray(np.ldexp(exact.dtype.type(dtype.unit), np.frexp(size)[1]))


def budget_of(radius: Array, ulp: Array, dtype: DType) -> Array:
    """A result anywhere within the radius is still to be rounded, also where the exact one is 0."""
    if dtype.byte:  # There, the reference has done the rounding.
        return arrayed(radius + ulp / 4)
    return arrayed(radius * (1 + dtype.unit) + ulp)


def ulp_distance(actual: Array, exact: Array, dtype: DType) -> Array:
    """How many ULPs of `dtype` lie between the two. Equal infinities and two NaNs are 0 apart."""
    with np.errstate(all="ignore"):
        distance = np.abs(actual - exact) / spacing(exact, dtype)
    same = (actual == exact) | ((actual != actual) & (exact != exact))
    return np.where(same, 0, np.where(distance != distance, np.inf, distance))


def furthest_apart(values: Array, first: Array, dtype: str) -> float:
    """The largest distance between two results for one output, in ULPs."""
    if values.shape != first.shape or dtype not in DTYPES:
        return float("inf")
    changed = values != first
    distances = ulp_distance(
        values[changed].astype(float), first[changed].astype(float), DTYPES[dtype]
    )
    return float(distances.max(initial=0))
