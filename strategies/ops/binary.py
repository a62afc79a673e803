"""Functions of two or three numbers, whose inputs broadcast."""

from functools import partial

from ..dtypes import FLOATS
from . import params as kinds
from .elementwise import elementwise

_op = partial(elementwise, inputs=("input", "other"))
_ALPHA = kinds.number(1), (1, 1, 2, -1, 3, 0.3, 0)
_ROUNDING_MODE = kinds.one_of(None, "trunc", "floor"), (None, None, None, "trunc", "floor")

OPS = (
    _op("add", sparse=True, alpha=_ALPHA),
    _op("sub", sparse=True, alpha=_ALPHA),
    _op("mul", sparse=True),
    _op("div", sparse=True, fractional=True, rounding_mode=_ROUNDING_MODE),
    *(_op(name, usually="positive") for name in ("floor_divide", "fmod", "remainder")),
    *map(_op, ("maximum", "minimum", "fmax", "fmin")),
    _op("pow", inputs=("input", "exponent")),
    *(_op(name, fractional=True) for name in ("atan2", "xlogy", "copysign")),
    *(_op(name, dtypes=FLOATS) for name in ("hypot", "logaddexp", "logaddexp2")),
    _op("lerp", inputs=("input", "end", "weight"), dtypes=FLOATS),
)
