"""Normalisation layers."""

import math
from dataclasses import replace

import numpy as np

from ..choices import Choices
from ..dtypes import DTYPES, Shape
from ..errors import CaseError, require, shown
from ..tensor import MAX_RANK, Tensor
from . import params as kinds
from .spec import (
    Config,
    Dimension,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    all_floats,
    has_rank,
    has_shape,
    places,
    same_dtype,
)

_AFFINE = ("weight", "bias")
_STATISTICS = ("running_mean", "running_var")
_EPS = kinds.number(1e-5, low=0)


def _check_parameters(inputs: Inputs, shape: Shape) -> str:
    """Check the inputs after the first, and return their dtype."""
    dtype = inputs["input"].dtype
    parameters = {name: tensor for name, tensor in inputs.items() if name != "input"}
    for name in parameters:
        has_shape(inputs, name, shape)
    if parameters and DTYPES[dtype].narrow and same_dtype(parameters) == "float32":
        return "float32"
    return same_dtype(inputs)


def _draw_config(
    draw: Choices, dtype: str, input: Shape, shape: Shape, params: Params, names: tuple[str, ...]
) -> Config:
    names += draw.pick(((), _AFFINE, _AFFINE, _AFFINE, _AFFINE, ("weight",), ("bias",)))
    mixed = DTYPES[dtype].narrow and draw.chance(35)
    return Config(
        {"input": input, **dict.fromkeys(names, shape)},
        {**params, "eps": draw.pick((1e-5, 1e-5, 1e-5, 1e-3, 1e-12, 0.5))},
        dict.fromkeys(names, "float32") if mixed else {},
    )


def _check_instance_norm(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", range(3, MAX_RANK + 1))
    if params["use_input_stats"] and math.prod(shape[2:]) == 1:
        raise CaseError("inputs.input.shape", f"found {shown(shape)}; an instance needs two values")
    tracks = params["use_input_stats"] and "running_mean" in inputs
    require(shape[0] or not tracks, "inputs.input.shape", "an empty batch has no mean to track")
    found = _check_batch_norm(inputs, {**params, "training": params["use_input_stats"]})
    return replace(found, only_pytorch=not all(shape))


def _check_batch_norm(inputs: Inputs, params: Params) -> Signature:
    shape = has_rank(inputs, "input", range(2, MAX_RANK + 1))
    dtype = _check_parameters(inputs, shape[1:2])
    outputs = {"output": Output(shape, inputs["input"].dtype)}
    tracked = any(name in inputs for name in _STATISTICS)
    if tracked or not params["training"]:
        for name in _STATISTICS:
            problem = "missing; inference needs both running statistics, training both or neither"
            require(name in inputs, f"inputs.{name}", problem)
    if params["training"]:
        require(params["eps"] > 0, "params.eps", "found 0; training needs a positive eps")
        if math.prod(shape) == shape[1]:
            problem = f"found {shown(shape)}; training needs more than one value per channel"
            raise CaseError("inputs.input.shape", problem)
        for name in _STATISTICS if tracked else ():
            problem = "training writes to it, so its elements cannot share memory"
            require(inputs[name].layout != "broadcast", f"inputs.{name}.strides", problem)
        if tracked:
            outputs |= dict.fromkeys(_STATISTICS, Output(shape[1:2], dtype))
    return Signature(outputs, only_pytorch=not all(shape[1:]))


def _measures(params: Params) -> bool:
    """Whether the statistics come from the input."""
    return bool(params.get("training") or params.get("use_input_stats"))


def _other_axes(shape: Shape, batch_reduced: bool, rest_reduced: bool) -> list[Dimension]:
    return [
        Dimension(size, (Place("input", axis),), rest_reduced if axis else batch_reduced)
        for axis, size in enumerate(shape)
        if axis != 1
    ]


def _batch_norm_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, training = inputs["input"].shape, params.get("training", False)
    channels = tuple(Place(name, int(name == "input")) for name in inputs)
    return [Dimension(shape[1], channels), *_other_axes(shape, training, _measures(params))]


def _draw_batch_norm(draw: Choices, dtype: str) -> Config:
    shape = draw.extents(draw.pick((2, 3, 4, 4, 4, 5)), (0,))
    training = draw.chance(60)
    if training and math.prod(shape) == shape[1]:
        shape[draw.pick((0, *range(2, len(shape))))] = 2
    tracked = not training or draw.chance(50)
    momentum = draw.pick((0.1, 0.1, 0.5, 1.0, 0.0)) if training and tracked else 0.1
    params = {"training": training, "momentum": momentum}
    names = _STATISTICS if tracked else ()
    return _draw_config(draw, dtype, tuple(shape), (shape[1],), params, names)


def _draw_instance_norm(draw: Choices, dtype: str) -> Config:
    shape = draw.extents(draw.pick((3, 4, 4, 5)))
    shape[-1] += math.prod(shape[2:]) == 1
    measured = not draw.chance(15)
    tracked = not measured or draw.chance(30)
    momentum = draw.pick((0.1, 0.5, 1.0)) if measured and tracked else 0.1
    params = {"use_input_stats": measured, "momentum": momentum}
    return _draw_config(
        draw, dtype, tuple(shape), (shape[1],), params, _STATISTICS if tracked else ()
    )


def _with_statistics(inputs: Inputs, params: Params) -> Inputs:
    if _measures(params) or "running_mean" in inputs:
        return inputs
    dtype, shape = list(inputs.values())[-1].dtype, inputs["input"].shape[1:2]
    mean, var = (Tensor(dtype, shape, np.array([value])) for value in (0.5, 2.0))
    return {**inputs, "running_mean": mean, "running_var": var}


def _check_layer_norm(inputs: Inputs, params: Params) -> Signature:
    input, normalized = inputs["input"], params["normalized_shape"]
    if input.shape[-len(normalized) :] != normalized:
        problem = f"found {shown(normalized)}; expected the last axes of {shown(input.shape)}"
        raise CaseError("params.normalized_shape", problem)
    _check_parameters(inputs, normalized)
    return Signature({"output": Output(input.shape, input.dtype)})


def _layer_norm_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape = inputs["input"].shape
    first = len(shape) - len(params["normalized_shape"])
    result = [Dimension(size, (Place("input", axis),)) for axis, size in enumerate(shape[:first])]
    for entry, size in enumerate(shape[first:]):
        spots = Place("input", first + entry), Place("weight", entry), Place("bias", entry)
        result.append(Dimension(size, places(inputs, *spots), True, "normalized_shape", entry))
    return result


def _draw_layer_norm(draw: Choices, dtype: str) -> Config:
    rank = draw.pick((2, 2, 3, 3, 1, 4))
    count = draw.integer(1, rank) if draw.chance(30) else 1
    shape = tuple(draw.extents(rank, range(rank - count)))
    normalized = shape[-count:]
    return _draw_config(draw, dtype, shape, normalized, {"normalized_shape": normalized}, ())


def _check_rms_norm(inputs: Inputs, params: Params) -> Signature:
    all_floats(inputs)
    input = inputs["input"]
    working = "float64" if input.dtype == "float64" else "float32"
    resolved = {"eps": 2 * DTYPES[working].unit} if params["eps"] is None else {}
    alike = {name: replace(tensor, dtype=input.dtype) for name, tensor in inputs.items()}
    mixed = any(tensor.dtype != input.dtype for tensor in inputs.values())
    return replace(_check_layer_norm(alike, params), resolved=resolved, only_pytorch=mixed)


def _draw_rms_norm(draw: Choices, dtype: str) -> Config:
    config = _draw_layer_norm(draw, dtype)
    shapes = {name: shape for name, shape in config.shapes.items() if name != "bias"}
    return Config(shapes, {**config.params, "eps": None} if draw.chance(30) else config.params)


def _check_group_norm(inputs: Inputs, params: Params) -> Signature:
    shape, groups = has_rank(inputs, "input", range(2, MAX_RANK + 1)), params["num_groups"]
    if shape[1] % groups:
        raise CaseError("params.num_groups", f"{groups} does not divide the {shape[1]} channels")
    if math.prod(shape) == groups and shape[0] == 1:
        problem = f"found {shown(shape)}; a batch of one needs more than one value per group"
        raise CaseError("inputs.input.shape", problem)
    _check_parameters(inputs, shape[1:2])
    return Signature(
        {"output": Output(shape, inputs["input"].dtype)}, only_pytorch=not all(shape[1:])
    )


def _group_norm_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, groups = inputs["input"].shape, params["num_groups"]
    width = shape[1] // groups

    def channels(inner: int) -> tuple[Place, ...]:
        return tuple(Place(name, int(name == "input"), inner) for name in inputs)

    return [
        Dimension(groups, channels(width), param="num_groups"),
        Dimension(width, channels(1), reduced=True),
        *_other_axes(shape, batch_reduced=False, rest_reduced=True),
    ]


def _draw_group_norm(draw: Choices, dtype: str) -> Config:
    batch, groups, width, *space = draw.extents(3 + draw.pick((0, 1, 2, 2, 2, 3)), (0,))
    if width * math.prod(space) == 1:
        width = 2
    shape = (batch, groups * width, *space)
    return _draw_config(draw, dtype, shape, shape[1:2], {"num_groups": groups}, ())


def _large(shape: Shape, **params: object) -> Config:
    return Config({"input": shape, **dict.fromkeys(_AFFINE, shape[1:2])}, params)


OPS = (
    Op(
        "batch_norm",
        ("input", *_STATISTICS, *_AFFINE),
        _check_batch_norm,
        _draw_batch_norm,
        _batch_norm_dimensions,
        {"training": kinds.flag(), "momentum": kinds.number(0.1), "eps": _EPS},
        optional=(*_STATISTICS, *_AFFINE),
        non_negative=("running_var",),
        without_gradient=_STATISTICS,
        complete=_with_statistics,
        large=_large((16, 16, 32, 32), training=True),
        flattens=True,
        weight=14,
        accumulates=True,
    ),
    Op(
        "layer_norm",
        ("input", *_AFFINE),
        _check_layer_norm,
        _draw_layer_norm,
        _layer_norm_dimensions,
        {"normalized_shape": kinds.sizes(), "eps": _EPS},
        optional=_AFFINE,
        large=_large((4096, 64), normalized_shape=64),
        weight=9,
        accumulates=True,
    ),
    Op(
        "rms_norm",
        ("input", "weight"),
        _check_rms_norm,
        _draw_rms_norm,
        _layer_norm_dimensions,
        {"normalized_shape": kinds.sizes(), "eps": kinds.optional(_EPS)},
        optional=("weight",),
        large=Config({"input": (4096, 64), "weight": (64,)}, {"normalized_shape": 64}),
        weight=4,
        accumulates=True,
    ),
    Op(
        "instance_norm",
        ("input", *_STATISTICS, *_AFFINE),
        _check_instance_norm,
        _draw_instance_norm,
        _batch_norm_dimensions,
        {"use_input_stats": kinds.flag(True), "momentum": kinds.number(0.1), "eps": _EPS},
        optional=(*_STATISTICS, *_AFFINE),
        non_negative=("running_var",),
        without_gradient=_STATISTICS,
        complete=_with_statistics,
        large=_large((16, 16, 32, 32)),
        flattens=True,
        weight=6,
        accumulates=True,
    ),
    Op(
        "group_norm",
        ("input", *_AFFINE),
        _check_group_norm,
        _draw_group_norm,
        _group_norm_dimensions,
        {"num_groups": kinds.integer(), "eps": _EPS},
        optional=_AFFINE,
        large=_large((16, 16, 32, 32), num_groups=4),
        flattens=True,
        weight=9,
        accumulates=True,
    ),
)
