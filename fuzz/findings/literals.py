"""An array's values as Python code, for a repro, a draft's script and a pasted test alike."""

import re

import numpy as np

from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.tensorfile import period, short_numbers

_FEW, _NESTED = 6, 12
"""So few values are all written out, and so few are written in their shape."""


def cycle_of(array: Array) -> Array:
    """The values that must be listed. Repeated, they give the array."""
    flat = array.ravel()
    return flat[: period(flat)] if flat.size > _FEW else flat


def listed(numbers: object, module: str = "np") -> str:
    return re.sub(r"\b(nan|inf)\b", rf"{module}.\1", repr(numbers))


def _counts(array: Array) -> bool:
    whole = array.dtype.kind == "i" and array.size > _NESTED
    return whole and np.array_equal(array.ravel(), np.arange(array.size))


def _by_rows(array: Array) -> bool:
    """In the indices of a sparse tensor, one row often counts while the others repeat."""
    return array.ndim == 2 and len(array) <= _FEW and any(map(_counts, array))


def numbers_in(array: Array) -> int:
    """How many its literal lists."""
    if _by_rows(array):
        return sum(map(numbers_in, array))
    return 0 if _counts(array) else cycle_of(array).size


def literal(array: Array) -> str:
    dtype, shape, cycle = repr(array.dtype.name), list(array.shape), cycle_of(array)
    if not array.size:
        return f"np.zeros({shape}, {dtype})"
    if _counts(array):
        return f"np.arange({array.size}, dtype={dtype}).reshape({shape})"
    if _by_rows(array):
        return f"np.stack([{', '.join(map(literal, array))}])"
    numbers = short_numbers(cycle)
    if cycle.size == array.size > _NESTED and array.ndim > 2:
        return f"np.array({listed(numbers)}, {dtype}).reshape({shape})"
    if cycle.size == array.size:
        return f"np.array({listed(np.array(numbers, object).reshape(shape).tolist())}, {dtype})"
    if cycle.size == 1:
        return f"np.full({shape}, {listed(numbers[0])}, {dtype})"
    return f"np.resize(np.array({listed(numbers)}, {dtype}), {shape})"
