"""Ops that compute each output element from the elements at the same index."""

from functools import partial

from ..choices import Choices
from ..dtypes import DTYPES, FLOATS, NUMBERS, promote
from . import params as kinds
from .params import Param
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    broadcast,
    broadcast_dimensions,
    draw_broadcast,
    draw_shape,
    fits_scalars,
)


def _result_dtype(inputs: Inputs) -> str:
    first, *others = inputs.values()
    if not others:
        return first.dtype
    if bool(first.shape) != bool(others[0].shape):
        # A tensor of rank 0 counts only if it brings floats to integers.
        scalar, tensor = sorted(inputs.values(), key=lambda t: len(t.shape))
        if DTYPES[tensor.dtype].floating or not DTYPES[scalar.dtype].floating:
            return tensor.dtype
    return promote(first.dtype, others[0].dtype)


def _check(inputs: Inputs, params: Params, fractional: bool) -> Signature:
    shape, dtype = inputs["input"].shape, _result_dtype(inputs)
    if "other" in inputs:
        shape = broadcast(shape, inputs["other"].shape, "other")
    if fractional and not params.get("rounding_mode") and not DTYPES[dtype].floating:
        dtype = "float32"
    if "alpha" in params:
        fits_scalars(params, dtype, "alpha")
    return Signature({"output": Output(shape, dtype)})


def _check_closed(inputs: Inputs, params: Params) -> Signature:
    """Integers give integers."""
    return _check(inputs, params, fractional=False)


def _check_fractional(inputs: Inputs, params: Params) -> Signature:
    """Integers give float32."""
    return _check(inputs, params, fractional=True)


def _dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    return broadcast_dimensions({name: tensor.shape for name, tensor in inputs.items()})


def _draw(
    draw: Choices, dtype: str, binary: bool, options: dict[str, tuple[object, ...]]
) -> Config:
    shapes = {"input": (shape := draw_shape(draw))}
    if binary:
        shapes["other"] = draw_broadcast(draw, shape) if draw.chance(35) else shape
        if draw.chance(25):
            shapes = {"input": shapes["other"], "other": shape}
    params = {name: draw.pick(values) for name, values in options.items()}
    if not DTYPES[dtype].floating:
        params = {name: value for name, value in params.items() if not isinstance(value, float)}
    return Config(shapes, params)


def _op(
    name: str,
    *,
    binary: bool = False,
    fractional: bool = False,
    sparse: bool = False,
    dtypes: tuple[str, ...] = NUMBERS,
    **params: tuple[Param, tuple[object, ...]],
) -> Op:
    """Each parameter comes with the values to draw for it."""
    inputs = ("input", "other") if binary else ("input",)
    return Op(
        name,
        inputs,
        _check_fractional if fractional else _check_closed,
        partial(_draw, binary=binary, options={key: drawn for key, (_, drawn) in params.items()}),
        _dimensions,
        {key: param for key, (param, _) in params.items()},
        large=Config(dict(zip(inputs, [(512, 512), (512,)], strict=False))),
        dtypes=dtypes,
        promotes=True,
        sparse_inputs=inputs if sparse else (),
        weight=3 if binary else 2,
    )


_ROUNDING_MODE = kinds.one_of(None, "trunc", "floor"), (None, None, None, "trunc", "floor")

OPS = (
    _op("add", binary=True, sparse=True, alpha=(kinds.number(1), (1, 1, 1, 2, -1, 3, 0.3, 0))),
    _op("mul", binary=True, sparse=True),
    _op("div", binary=True, sparse=True, fractional=True, rounding_mode=_ROUNDING_MODE),
    _op("abs", sparse=True),
    _op("exp", fractional=True),
    _op("log", fractional=True),
    _op("tanh", fractional=True, sparse=True),
    _op("sigmoid", fractional=True),
    _op("relu", sparse=True),
    _op("gelu", dtypes=FLOATS, approximate=(kinds.one_of("none", "tanh"), ("none", "tanh"))),
)
