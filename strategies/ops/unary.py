"""Functions of one number, and casts."""

from dataclasses import replace

from ..choices import Choices
from ..dtypes import DECLARED, DTYPES, FLOAT8, FLOATS, USUAL
from ..errors import require
from . import params as kinds
from .elementwise import elementwise
from .spec import Config, Inputs, Output, Params, Signature, draw_shape

_KEEP_ZERO = "sqrt expm1 log1p sin tan asin atan sinh tanh asinh atanh erf erfinv"
"""These have sparse kernels."""
_OTHERS = (
    "exp exp2 log log2 log10 rsqrt reciprocal cos acos cosh acosh erfc lgamma digamma i0 sinc logit"
)
_DOMAINS = {
    **dict.fromkeys(("asin", "acos", "atanh", "erfinv", "logit", "sinc"), "uniform"),
    **dict.fromkeys(("sqrt", "rsqrt", "log", "log2", "log10", "acosh", "digamma"), "positive"),
}


def _has_a_bound(params: Params) -> None:
    require(params != {"min": None, "max": None}, "params.min", "missing; give min, max or both")


def _check_cast(inputs: Inputs, params: Params) -> Signature:
    usual = params["saturate"] is None or params["dtype"] in FLOAT8
    require(usual, "params.saturate", "only a cast to float8 has it")
    return Signature({"output": Output(inputs["input"].shape, params["dtype"])})


def _draw_cast(draw: Choices, dtype: str) -> Config:
    """It has an 8-bit target only if its input has one. `draw_case` knows of others."""
    target = draw.pick(DECLARED if DTYPES[dtype].byte else USUAL)
    return Config({"input": draw_shape(draw)}, {"dtype": target})


OPS = (
    *(
        elementwise(name, sparse=True, signed_zeros=name != "sign")
        for name in ("abs", "neg", "sign", "square")
    ),
    *(
        elementwise(
            name, fractional=True, sparse=True, signed_zeros=True, usually=_DOMAINS.get(name, "")
        )
        for name in _KEEP_ZERO.split()
    ),
    *(
        elementwise(name, fractional=True, usually=_DOMAINS.get(name, ""))
        for name in _OTHERS.split()
    ),
    *(
        elementwise(name, sparse=True, signed_zeros=True)
        for name in ("floor", "ceil", "round", "trunc")
    ),
    elementwise("frac", dtypes=FLOATS, sparse=True),
    elementwise(
        "clamp",
        rule=_has_a_bound,
        min=(kinds.number(None), (-1, 0, 2, -0.3)),
        max=(kinds.number(None), (1, None, 6, 0.7)),
    ),
    replace(
        elementwise(
            "to",
            dtypes=DECLARED,
            dtype=(kinds.named(*DECLARED), USUAL),
            saturate=(replace(kinds.one_of(None, True, False), lenient_default=True), (None,)),
        ),
        draw=_draw_cast,
        check=_check_cast,
        promotes=False,
        signed_zeros=True,
        weight=4,
    ),
)
