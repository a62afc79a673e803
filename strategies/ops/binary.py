"""Functions of two or three numbers, whose inputs broadcast."""

from functools import partial

from ..dtypes import FLOATS
from . import params as kinds
from .elementwise import elementwise

_op = partial(elementwise, inputs=("input", "other"))
_signed = partial(_op, signed_zeros=True)
_ALPHA = kinds.number(1), (1, 1, 2, -1, 3, 0.3, 0)
_ROUNDING_MODE = kinds.one_of(None, "trunc", "floor"), (None, None, None, "trunc", "floor")

OPS = (
    _signed("add", sparse=True, alpha=_ALPHA),
    _signed("sub", sparse=True, alpha=_ALPHA),
    _signed("mul", sparse=True),
    _signed("div", sparse=True, fractional=True, rounding_mode=_ROUNDING_MODE),
    _op("floor_divide", usually="positive"),
    _signed("fmod", usually="positive"),
    _op("remainder", usually="positive"),
    *map(_op, ("maximum", "minimum")),
    *(_op(name, absorbs=("input", "other")) for name in ("fmax", "fmin")),
    _signed("pow", inputs=("input", "exponent")),
    _signed("atan2", fractional=True),
    _op("xlogy", fractional=True, absorbs=("other",)),
    _signed("copysign", fractional=True),
    *(_op(name, dtypes=FLOATS) for name in ("hypot", "logaddexp", "logaddexp2")),
    _op("lerp", inputs=("input", "end", "weight"), dtypes=FLOATS),
)
