"""What quantised inference runs on: conversions by a scale, and products of 8-bit matrices."""

from functools import partial

import numpy as np

from ..choices import Choices
from ..dtypes import FLOAT8, Array, Shape, portable
from ..errors import require, shown
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Domain,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    has_axis,
    has_rank,
    has_shape,
    places,
    with_size,
)

_INTEGERS = ("int8", "uint8")
_QUANTISED = (*_INTEGERS, *FLOAT8)
_COMPUTED = ("float32", "bfloat16", "float16")
_SCALES = (2.0**-14, 2.0**14)


def _as_scales(values: Array, inputs: Inputs, params: Params) -> Array:
    sizes = np.abs(np.nan_to_num(portable(values), nan=1))
    return np.where(sizes == 0, 1, sizes.clip(*_SCALES)).astype(values.dtype)


_SCALE = Domain(_as_scales, "scales from 2**-14 to 2**14")


def _has_dtype(inputs: Inputs, name: str, *dtypes: str) -> None:
    if name in inputs and (found := inputs[name].dtype) not in dtypes:
        require(False, f"inputs.{name}.dtype", f"found {found}; expected {' or '.join(dtypes)}")


def _scale_shape(shape: Shape, axis: int, block_size: int) -> Shape:
    return with_size(shape, axis, -(-shape[axis] // block_size)) if block_size else (shape[axis],)


def _check_conversion(inputs: Inputs, params: Params) -> Signature:
    """One scale for the tensor, for each position along `axis`, or for each block along it."""
    input, scale = inputs["input"], inputs["scale"]
    quantised = params.get("dtype", input.dtype)
    if scale.shape or params["block_size"]:
        require(input.shape, "inputs.scale.shape", f"found {shown(scale.shape)}; expected []")
        axis = has_axis(params, "axis", input.shape)
        has_shape(inputs, "scale", _scale_shape(input.shape, axis, params["block_size"]))
    _has_dtype(inputs, "scale", "float32")
    has_shape(inputs, "zero_point", scale.shape)
    _has_dtype(inputs, "zero_point", quantised)
    require(
        quantised in _INTEGERS or "zero_point" not in inputs, "inputs.zero_point", "float8 has none"
    )
    return Signature({"output": Output(input.shape, params.get("dtype", "float32"))})


def _conversion_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, scale, result = inputs["input"].shape, inputs["scale"].shape, []
    for axis, size in enumerate(shape):
        chosen, beside = axis == params["axis"] % len(shape), axis * bool(params["block_size"])
        follows = bool(scale) and chosen != bool(params["block_size"])
        scales = places(inputs, Place("scale", beside), Place("zero_point", beside))
        if chosen and params["block_size"] and not size % params["block_size"]:
            result.append(
                Dimension(scale[axis], (Place("input", axis, params["block_size"]), *scales))
            )
        else:
            result.append(Dimension(size, (Place("input", axis), *(scales if follows else ()))))
    return result


def _draw_conversion(draw: Choices, dtype: str, quantises: bool) -> Config:
    quantised = draw.pick((*_INTEGERS, *_QUANTISED)) if quantises else dtype
    shape = tuple(draw.extents(draw.pick((1, 2, 2, 2, 3))))
    params: dict[str, object] = {"dtype": quantised} if quantises else {}
    scale: Shape = ()
    if (granularity := draw.pick(("tensor", "channel", "block"))) != "tensor":
        axis = draw.pick((len(shape) - 1, draw.integer(0, len(shape) - 1)))
        block_size = draw.pick((2, 4, 16, 32)) if granularity == "block" else 0
        if block_size and draw.chance(70):
            shape = with_size(shape, axis, -(-shape[axis] // block_size) * block_size)
        scale = _scale_shape(shape, axis, block_size)
        params |= {"axis": axis, "block_size": block_size}
    shapes = {"input": shape, "scale": scale}
    if quantised in _INTEGERS and draw.chance(70):
        shapes["zero_point"] = scale
    dtypes = {"scale": "float32", "zero_point": quantised}
    return Config(shapes, params, {name: own for name, own in dtypes.items() if name in shapes})


def _product_sizes(inputs: Inputs) -> Shape:
    """Rows, terms and columns. A weight has its terms last."""
    (rows, terms), second = has_rank(inputs, "input", (2,)), list(inputs)[1]
    columns = has_rank(inputs, second, (2,))[second == "mat2"]
    has_shape(inputs, second, (terms, columns) if second == "mat2" else (columns, terms))
    return rows, terms, columns


def _check_int_mm(inputs: Inputs, params: Params) -> Signature:
    rows, terms, columns = _product_sizes(inputs)
    _has_dtype(inputs, "mat2", *_INTEGERS)
    return Signature({"output": Output((rows, columns), "int32")}, terms)


def _check_scaled_mm(inputs: Inputs, params: Params) -> Signature:
    rows, terms, columns = _product_sizes(inputs)
    _has_dtype(inputs, "mat2", *FLOAT8)
    by_rows = bool(inputs["scale_a"].shape)
    for name, shape in (("scale_a", (rows, 1)), ("scale_b", (1, columns))):
        has_shape(inputs, name, shape if by_rows else ())
        _has_dtype(inputs, name, "float32")
    has_shape(inputs, "bias", (columns,))
    _has_dtype(inputs, "bias", params["out_dtype"])
    return Signature({"output": Output((rows, columns), params["out_dtype"])}, terms)


def _check_weight_only(inputs: Inputs, params: Params) -> Signature:
    rows, terms, columns = _product_sizes(inputs)
    _has_dtype(inputs, "weight", "int8")
    has_shape(inputs, "scales", (columns,))
    _has_dtype(inputs, "scales", inputs["input"].dtype)
    return Signature({"output": Output((rows, columns), inputs["input"].dtype)}, terms)


def _product_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    rows, terms, columns = _product_sizes(inputs)
    shaped = {name: tensor for name, tensor in inputs.items() if tensor.shape}
    across = (
        Place("mat2", 1),
        Place("weight", 0),
        Place("scale_b", 1),
        Place("scales", 0),
        Place("bias", 0),
    )
    return [
        Dimension(rows, places(shaped, Place("input", 0), Place("scale_a", 0))),
        Dimension(columns, places(shaped, *across)),
        Dimension(
            terms, places(shaped, Place("input", 1), Place("mat2", 0), Place("weight", 1)), True
        ),
    ]


def _draw_sizes(draw: Choices) -> Shape:
    """Kernels take the terms in vectors of 8 to 64."""
    rows, terms, columns = draw.extents(3)
    return rows, draw.pick((terms, terms, 8, 16, 24, 32, 64, 128)), columns


def _draw_int_mm(draw: Choices, dtype: str) -> Config:
    rows, terms, columns = _draw_sizes(draw)
    second = draw.pick(("int8", "int8", dtype))
    return Config({"input": (rows, terms), "mat2": (terms, columns)}, {}, {"mat2": second})


def _draw_scaled_mm(draw: Choices, dtype: str) -> Config:
    (rows, terms, columns), by_rows = _draw_sizes(draw), draw.chance(50)
    shapes: dict[str, Shape] = {"input": (rows, terms), "mat2": (terms, columns)}
    shapes |= {"scale_a": (rows, 1) if by_rows else (), "scale_b": (1, columns) if by_rows else ()}
    dtypes = {"mat2": draw.pick(FLOAT8), "scale_a": "float32", "scale_b": "float32"}
    out_dtype = draw.pick(_COMPUTED)
    if draw.chance(40):
        shapes["bias"], dtypes["bias"] = (columns,), out_dtype
    return Config(shapes, {"out_dtype": out_dtype}, dtypes)


def _draw_weight_only(draw: Choices, dtype: str) -> Config:
    rows, terms, columns = _draw_sizes(draw)
    shapes = {"input": (rows, terms), "weight": (columns, terms), "scales": (columns,)}
    return Config(shapes, {}, {"weight": "int8"})


def _op(name: str, inputs: tuple[str, ...], **options: object) -> Op:
    scales = {own: _SCALE for own in inputs if own.startswith("scale")}
    return Op(name, inputs, without_gradient=inputs, domains=scales, **options)  # type: ignore[arg-type]


_BLOCKS = {"axis": kinds.axis(0), "block_size": kinds.integer(0, low=0)}
_conversion = partial(
    _op,
    inputs=("input", "scale", "zero_point"),
    check=_check_conversion,
    dimensions=_conversion_dimensions,
    optional=("zero_point",),
    batched=False,
    weight=3,
)
_product = partial(_op, dimensions=_product_dimensions, accumulates=True)
_LARGE = {"input": (96, 2304), "mat2": (2304, 96)}

OPS = (
    _conversion(
        "quantize",
        draw=partial(_draw_conversion, quantises=True),
        params={"dtype": kinds.named(*_QUANTISED), **_BLOCKS},
        large=Config({"input": (512, 512), "scale": ()}, {"dtype": "int8"}),
        dtypes=("float32",),
    ),
    _conversion(
        "dequantize",
        draw=partial(_draw_conversion, quantises=False),
        params=_BLOCKS,
        large=Config({"input": (512, 512), "scale": ()}, {}, {"scale": "float32"}),
        dtypes=_QUANTISED,
    ),
    _product(
        "int_mm",
        ("input", "mat2"),
        check=_check_int_mm,
        draw=_draw_int_mm,
        large=Config(_LARGE, {}, {"mat2": "int8"}),
        dtypes=_INTEGERS,
        weight=3,
    ),
    _product(
        "scaled_mm",
        ("input", "mat2", "scale_a", "scale_b", "bias"),
        check=_check_scaled_mm,
        draw=_draw_scaled_mm,
        params={"out_dtype": kinds.one_of(*_COMPUTED)},
        optional=("bias",),
        large=Config(
            _LARGE | {"scale_a": (), "scale_b": ()},
            {},
            dict.fromkeys(("scale_a", "scale_b"), "float32"),
        ),
        dtypes=FLOAT8,
    ),
    _product(
        "weight_int8pack_mm",
        ("input", "weight", "scales"),
        check=_check_weight_only,
        draw=_draw_weight_only,
        large=Config(
            {"input": (96, 2304), "weight": (96, 2304), "scales": (96,)}, {}, {"weight": "int8"}
        ),
        dtypes=_COMPUTED,
    ),
)
