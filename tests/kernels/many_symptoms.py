"""One planted fault in each op, which shows in several ways."""

import numpy as np


def _wide(*arrays):
    return [x.astype(np.longdouble) for x in arrays]


def _result(value, *inputs):
    """In the inputs' one dtype."""
    if len({x.dtype for x in inputs}) > 1:
        raise NotImplementedError
    return np.asarray(value).astype(np.float64).astype(inputs[0].dtype)


def hypot(input, other):
    """Squares are held in 16 bits, where they round, overflow and underflow."""
    if input.itemsize == 2 and np.isfinite(input).all() and np.isfinite(other).all():
        return _result(np.sqrt(input * input + other * other), input, other)
    return _result(np.hypot(*_wide(input, other)), input, other)


def atan2(input, other):
    """Of two dtypes, it computes in the narrower."""
    if input.dtype == other.dtype:
        return _result(np.arctan2(*_wide(input, other)), input)
    narrow, wide = sorted((input.dtype, other.dtype), key=lambda dtype: dtype.itemsize)
    if wide.itemsize == 2 or not (input.ndim and other.ndim):
        raise NotImplementedError
    return np.arctan2(*_wide(input, other)).astype(np.float64).astype(narrow).astype(wide)


def prelu(input, weight):
    """The unused slope is multiplied by zero, be it infinite or NaN."""
    x, slope = _wide(input, weight)
    slope = slope.reshape((-1,) + (1,) * (x.ndim - 2) if slope.size > 1 else ())
    return _result(np.where(x > 0, x + 0 * slope, x * slope), input, weight)


def sqrt(input):
    """Twice the input is held in the dtype's own range, and overflows in each."""
    (x,) = _wide(input)
    return _result(np.where(_result(2 * x, input) == np.inf, np.inf, np.sqrt(x)), input)


def cosh(input):
    """Some dozen ULP off far from zero, on both sides and in both wide dtypes."""
    (x,) = _wide(input)
    error = 40 * np.finfo(np.float64 if input.itemsize == 8 else np.float32).eps
    return _result(np.cosh(x) * np.where(np.abs(x) > 8, 1 + np.longdouble(error), 1), input)
