"""Functions of two or three numbers, whose inputs broadcast."""

from functools import partial

from ..dtypes import FLOATS, NUMBERS, WITH_BOOL
from . import params as kinds
from .elementwise import elementwise

_op = partial(elementwise, inputs=("input", "other"))
_signed = partial(_op, signed_zeros=True)
_ALPHA = kinds.number(1), (1, 1, 2, -1, 3, 0.3, 0)
_VALUE = kinds.number(1), (1, 1, 2, -1, 0.3)
_ROUNDING_MODE = kinds.one_of(None, "trunc", "floor"), (None, None, None, "trunc", "floor")

OPS = (
    _signed("add", dtypes=WITH_BOOL, sparse=True, alpha=_ALPHA),
    _signed("sub", sparse=True, alpha=_ALPHA),
    _signed("mul", dtypes=WITH_BOOL, sparse=True),
    _signed("div", sparse=True, fractional=True, rounding_mode=_ROUNDING_MODE),
    _op("floor_divide", usually="positive"),
    _signed("fmod", usually="positive"),
    _op("remainder", usually="positive"),
    *(_op(name, dtypes=WITH_BOOL) for name in ("maximum", "minimum")),
    *(_op(name, dtypes=WITH_BOOL, absorbs=("input", "other")) for name in ("fmax", "fmin")),
    _signed("pow", inputs=("input", "exponent")),
    _signed("atan2", fractional=True),
    _op("xlogy", fractional=True, absorbs=("other",)),
    _signed("copysign", fractional=True),
    *(_op(name, dtypes=FLOATS) for name in ("hypot", "logaddexp", "logaddexp2")),
    *(
        _op(name, inputs=("input", "tensor1", "tensor2"), dtypes=own, value=_VALUE)
        for name, own in (("addcmul", NUMBERS), ("addcdiv", FLOATS))
    ),
    _op("lerp", inputs=("input", "end", "weight"), dtypes=FLOATS),
)
