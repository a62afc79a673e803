"""What the elementwise families share: each output element comes from those at its own index."""

from collections.abc import Callable
from functools import partial, reduce

from ..choices import Choices
from ..dtypes import DTYPES, NUMBERS, WITH_BOOL, promote
from ..errors import require
from .params import Param
from .spec import (
    Config,
    Inputs,
    Op,
    Output,
    Params,
    Signature,
    broadcast,
    draw_broadcast,
    draw_shape,
    each_axis,
    fits_scalars,
    holds,
    same_dtype,
)

Rule = Callable[[Params], None]


def _category(dtype: str) -> tuple[bool, bool]:
    return DTYPES[dtype].floating, dtype != "bool"


def _result_dtype(inputs: Inputs) -> str:
    if len(inputs) != 2:
        return same_dtype(inputs)
    first, second = inputs.values()
    if bool(first.shape) != bool(second.shape):
        # A tensor of rank 0 counts only if it brings floats to integers, or numbers to bools.
        scalar, tensor = sorted(inputs.values(), key=lambda t: len(t.shape))
        if _category(tensor.dtype) >= _category(scalar.dtype):
            return tensor.dtype
    return promote(first.dtype, second.dtype)


def _check(inputs: Inputs, params: Params, fractional: bool, rule: Rule | None) -> Signature:
    shape = reduce(
        lambda so_far, name: broadcast(so_far, inputs[name].shape, name),
        inputs,
        inputs["input"].shape,
    )
    dtype = _result_dtype(inputs)
    if fractional and not params.get("rounding_mode") and not DTYPES[dtype].floating:
        dtype = "float32"
    require(
        dtype != "bool" or not params.get("rounding_mode"),
        "params.rounding_mode",
        "bools have none",
    )
    fits_scalars(params, dtype, *(k for k, v in params.items() if type(v) in (int, float)))
    if rule:
        rule(params)
    return Signature({"output": Output(shape, dtype)})


def _draw(
    draw: Choices, dtype: str, inputs: tuple[str, ...], options: dict[str, tuple[object, ...]]
) -> Config:
    shape = draw_shape(draw)
    whole = draw.pick(inputs[1:]) if inputs[1:] and draw.chance(25) else inputs[0]
    shapes = {
        name: draw_broadcast(draw, shape) if name != whole and draw.chance(35) else shape
        for name in inputs
    }
    usable = {k: [v for v in values if holds(dtype, v)] or [None] for k, values in options.items()}
    params = {name: draw.pick(values) for name, values in usable.items()}
    return Config(shapes, {} if dtype == "bool" else params)


def elementwise(
    name: str,
    inputs: tuple[str, ...] = ("input",),
    *,
    fractional: bool = False,
    sparse: bool = False,
    dtypes: tuple[str, ...] = NUMBERS,
    rule: Rule | None = None,
    usually: str = "",
    signed_zeros: bool = False,
    absorbs: tuple[str, ...] = (),
    **params: tuple[Param, tuple[object, ...]],
) -> Op:
    """Each parameter comes with the values to draw. With `fractional`, integers give float32.

    `usually` is for the last input.
    """
    return Op(
        name,
        inputs,
        partial(_check, fractional=fractional, rule=rule),
        partial(_draw, inputs=inputs, options={key: drawn for key, (_, drawn) in params.items()}),
        each_axis,
        {key: param for key, (param, _) in params.items()},
        large=Config(
            dict(zip(inputs, [(512, 512), (512,), ()], strict=False)),
            {key: drawn[0] for key, (_, drawn) in params.items()},
        ),
        dtypes=WITH_BOOL if fractional and dtypes == NUMBERS else dtypes,
        usually={inputs[-1]: usually} if usually else {},
        promotes=len(inputs) < 3,
        broadcasts=True,
        signed_zeros=signed_zeros,
        absorbs=lambda params: absorbs,
        sparse_inputs=inputs if sparse else (),
        weight=1 if len(inputs) == 1 else 6 if sparse else 3,
    )
