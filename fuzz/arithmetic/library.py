"""The functions of a maths library, and the one table of how far each may be off."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from .bounded import Bounded, pointwise
from .plain import Function, Function2

_USUAL_ULPS = 4


def special(name: str) -> Callable[[Array], Array]:
    def apply(x: Array) -> Array:
        function = getattr(import_module("scipy.special"), name)  # Slow to import.
        return np.asarray(function(x.astype(np.float64) if x.dtype == np.longdouble else x))

    return apply


def _log_gamma_series() -> Array:
    """The coefficients of log Γ(1 - z)."""
    orders = np.arange(2.0, 30)
    return np.concatenate([[0, np.euler_gamma], special("zeta")(orders) / orders])


def _log_gamma(x: Array) -> Array:
    # SciPy's takes a reciprocal, which overflows for a subnormal.
    result = special("gammaln")(x)
    for root in (1, 2):  # There it is only absolutely accurate, and a series is better.
        if (near := np.abs(x - root) < 0.25).any():
            step = np.where(near, x - root, 0)
            series = np.polynomial.polynomial.polyval(-step, _log_gamma_series())
            result = np.where(
                near, (series + np.log1p(step) * (root - 1)).astype(result.dtype), result
            )
    return np.where(np.abs(x) < 1e-300, -np.log(np.abs(x)).astype(result.dtype), result)


def complementary_error(x: Array) -> Array:
    # SciPy's squares x in float64, which costs x² ULP.
    tail = special("erfcx")(np.maximum(x, 0.5)) * np.exp(-np.square(x.astype(np.longdouble)))
    plain = special("erfc")(x)
    return np.where(x > 0.5, tail.astype(plain.dtype), plain)


def _inverse_error(x: Array) -> Array:
    # SciPy's loses the sign of a zero.
    return np.asarray(
        np.copysign(special("erfinv")(x), x.astype(np.float64) if x.dtype == np.longdouble else x)
    )


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x > 0, 1, small) / (1 + small))


def polygamma(order: int, x: Array) -> Array:
    """Of an order of 1 or 2, for a positive x."""
    zeta = import_module("scipy.special").zeta
    return np.asarray((-1) ** (order + 1) * order * zeta(order + 1, np.abs(x).astype(np.float64)))


def _bessel(order: int, x: Array) -> Array:
    # SciPy's own overflows before its result does.
    scaled = special(f"i{order}e")(x)
    return np.asarray(scaled * np.exp(np.abs(x).astype(np.longdouble)), scaled.dtype)


def _unary(
    name: str, apply: Callable[[Array], Array], ulps: int = _USUAL_ULPS, **options: Any
) -> Callable[[Bounded], Bounded]:
    function = Function(name, apply, ulps, **options)
    return pointwise(lambda x: x.arithmetic.apply(function, x))


def _binary(
    name: str, apply: Callable[[Array, Array], Array], ulps: int = _USUAL_ULPS, **options: Any
) -> Callable[[Bounded, Bounded], Bounded]:
    function = Function2(name, apply, ulps, **options)
    return pointwise(lambda a, b: a.arithmetic.combine(function, a, b))


def _power(base: Array, exponent: Array) -> Array:
    # np.power takes a square root for one exponent of 0.5, which differs at -inf and -0.
    return np.asarray(np.float_power(base, exponent), np.result_type(base, exponent))


def _whole_power(base: int, exponent: int) -> int | None:
    return None if exponent < 0 or (abs(base) > 1 and exponent > 64) else base**exponent


def _truncated_remainder(a: int, b: int) -> int | None:
    return abs(a) % abs(b) * (-1 if a < 0 else 1) if b else None


exp, exp2, expm1 = (_unary(n, getattr(np, n), exponential=True) for n in ("exp", "exp2", "expm1"))
log, log2, log10, log1p = (_unary(n, getattr(np, n)) for n in ("log", "log2", "log10", "log1p"))
sqrt, rsqrt = _unary("sqrt", np.sqrt), _unary("rsqrt", lambda x: 1 / np.sqrt(x))
sin, cos, tan = (_unary(n, getattr(np, n), periodic=True) for n in ("sin", "cos", "tan"))
asin, acos, atan = (_unary(f"a{n}", getattr(np, f"arc{n}")) for n in ("sin", "cos", "tan"))
sinh, cosh, tanh = _unary("sinh", np.sinh), _unary("cosh", np.cosh), _unary("tanh", np.tanh, 8)
asinh, acosh, atanh = (_unary(f"a{n}h", getattr(np, f"arc{n}h")) for n in ("sin", "cos", "tan"))
erf, erfc = _unary("erf", special("erf"), 8), _unary("erfc", complementary_error, 8)
erfinv = _unary("erfinv", _inverse_error, 8)
erf_beside_one = _unary("erf", special("erf"), 8, scale=0.5)
"""Only ever added to 1, which a kernel may do in one call to erfc, at 4 ULP of 1."""
lgamma = _unary("lgamma", _log_gamma, 8, scale=1)
digamma = _unary("digamma", special("digamma"), 8, scale=1)
"""Libraries are only absolutely accurate near the roots of these two."""
trigamma, tetragamma = (
    _unary("trigamma", partial(polygamma, 1), 8),
    _unary("", partial(polygamma, 2), 8),
)
i0, i1 = (_unary(f"i{order}", partial(_bessel, order), 8) for order in (0, 1))
log_of_exp = _unary("identity", np.positive)
"""x, which a kernel may get back from a logarithm, with that function's allowance."""
decay = _unary("exp", np.exp, flushes=True, exponential=True)
"""exp(x) for a negative x, which a kernel may get as 1 / (1 + exp(-x))."""
logistic = _unary("sigmoid", sigmoid, 5, flushes=True, exponential=True)
"""1 / (1 + exp(-x)), with the allowance of its three steps."""

power = _binary("pow", _power, integers=_whole_power)
atan2, hypot = _binary("atan2", np.arctan2), _binary("hypot", np.hypot)
fmod = _binary("fmod", np.fmod, 0, jumps=True, integers=_truncated_remainder)
remainder = _binary(
    "remainder", np.remainder, 1, jumps=True, integers=lambda a, b: a % b if b else None
)
