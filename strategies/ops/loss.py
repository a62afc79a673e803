"""Loss functions."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..choices import Choices
from ..dtypes import DTYPES, Array, portable, promote
from ..errors import require
from . import params as kinds
from .params import Param
from .spec import (
    ANY_RANK,
    Config,
    Dimension,
    Domain,
    Inputs,
    Op,
    Output,
    Params,
    Place,
    Signature,
    all_floats,
    broadcasts_to,
    draw_broadcast,
    draw_shape,
    each_axis,
    has_rank,
    has_shape,
    places,
    same_dtype,
)

_PROMOTING = ("mse_loss", "l1_loss", "smooth_l1_loss")
_REDUCTIONS = ("mean", "sum", "none")


def _signature(shape: tuple[int, ...], dtype: str, params: Params) -> Signature:
    return Signature({"output": Output(shape if params["reduction"] == "none" else (), dtype)})


def _check_pairs(inputs: Inputs, params: Params, promotes: bool) -> Signature:
    shape = inputs["input"].shape
    has_shape(inputs, "target", shape)
    for name in inputs:
        broadcasts_to(inputs, name, shape)
    all_floats(inputs)
    dtypes = {tensor.dtype for tensor in inputs.values()}
    dtype = reduce(promote, dtypes) if promotes else same_dtype(inputs)
    return replace(_signature(shape, dtype, params), only_pytorch=len(dtypes) > 1)


def _pair_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    return [replace(d, reduced=params["reduction"] != "none") for d in each_axis(inputs, params)]


def _draw_pairs(
    draw: Choices, dtype: str, optional: tuple[str, ...], options: dict[str, tuple[object, ...]]
) -> Config:
    shape = draw_shape(draw)
    weights = {name: draw_broadcast(draw, shape) for name in optional if draw.chance(35)}
    return Config(
        {"input": shape, "target": shape, **weights}, {k: draw.pick(v) for k, v in options.items()}
    )


def _as_probabilities(values: Array, inputs: Inputs, params: Params) -> Array:
    x = np.nan_to_num(portable(values).astype(np.float64), nan=0.5)
    return np.where((x >= 0) & (x <= 1), x, np.abs(x) % 1)


def _pairs(
    name: str,
    optional: tuple[str, ...] = (),
    probabilities: tuple[str, ...] = (),
    **params: tuple[Param, tuple[object, ...]],
) -> Op:
    """A loss of each element and its target. Each parameter comes with the values to draw."""
    params = {"reduction": (kinds.one_of(*_REDUCTIONS), _REDUCTIONS), **params}
    return Op(
        name,
        ("input", "target", *optional),
        partial(_check_pairs, promotes=name in _PROMOTING),
        partial(
            _draw_pairs, optional=optional, options={k: drawn for k, (_, drawn) in params.items()}
        ),
        _pair_dimensions,
        {key: param for key, (param, _) in params.items()},
        large=Config(dict.fromkeys(("input", "target"), (512, 512))),
        optional=optional,
        without_gradient=optional,
        domains=dict.fromkeys(probabilities, Domain(_as_probabilities, "values from 0 to 1")),
        accumulates=True,
    )


def _class_axis(inputs: Inputs) -> int:
    return int(len(inputs["input"].shape) > 1)


def _classes(inputs: Inputs, params: Params) -> int:
    return inputs["input"].shape[_class_axis(inputs)]


def _check_classes(inputs: Inputs, params: Params) -> Signature:
    shape, axis, target = has_rank(inputs, "input", ANY_RANK), _class_axis(inputs), inputs["target"]
    require(shape[axis], "inputs.input.shape", "found no classes; expected at least one")
    has_shape(inputs, "weight", (shape[axis],))
    samples = shape[:axis] + shape[axis + 1 :]
    if soft := DTYPES[target.dtype].floating and "label_smoothing" in params:
        require(params["ignore_index"] < 0, "params.ignore_index", "needs class indices as targets")
    else:
        indices = target.dtype == "int64" and not target.storage.sparse
        require(indices, "inputs.target", f"found {target.dtype}; expected dense int64")
    has_shape(inputs, "target", shape if soft else samples)
    require(params.get("label_smoothing", 0) <= 1, "params.label_smoothing", "exceeds 1")
    dtype = same_dtype({k: t for k, t in inputs.items() if soft or k != "target"})
    return replace(_signature(samples, dtype, params), only_pytorch=not all(shape))


def _class_dimensions(inputs: Inputs, params: Params) -> list[Dimension]:
    shape, classes, result = inputs["input"].shape, _class_axis(inputs), []
    soft = inputs["target"].shape == shape
    for axis, size in enumerate(shape):
        spots = [Place("input", axis)]
        if soft or axis != classes:
            spots.append(Place("target", axis - (axis > classes and not soft)))
        spots += [Place("weight", 0)] * (axis == classes)
        result.append(
            Dimension(
                size, places(inputs, *spots), axis == classes or params["reduction"] != "none"
            )
        )
    return result


def _draw_classes(draw: Choices, dtype: str, smoothed: bool) -> Config:
    shape = tuple(draw.extents(draw.pick((2, 2, 2, 3, 4, 1))))
    axis = int(len(shape) > 1)
    params: dict[str, Any] = {"reduction": draw.pick(_REDUCTIONS)}
    params |= {"label_smoothing": draw.pick((0.0, 0.0, 0.1, 1.0))} if smoothed else {}
    shapes = {"input": shape, **({"weight": (shape[axis],)} if draw.chance(40) else {})}
    if smoothed and draw.chance(25):
        return Config(shapes | {"target": shape}, params)
    params["ignore_index"] = draw.pick((-100, -100, 0, 1))
    return Config(
        shapes | {"target": shape[:axis] + shape[axis + 1 :]}, params, {"target": "int64"}
    )


def _over_classes(name: str, **params: Param) -> Op:
    return Op(
        name,
        ("input", "target", "weight"),
        _check_classes,
        partial(_draw_classes, smoothed=bool(params)),
        _class_dimensions,
        {
            "ignore_index": kinds.integer(-100, low=-(2**31)),
            "reduction": kinds.one_of(*_REDUCTIONS),
            **params,
        },
        large=Config({"input": (4096, 64), "target": (4096,)}, {}, {"target": "int64"}),
        optional=("weight",),
        non_negative=("weight",),
        without_gradient=("weight",),
        indexes={"target": _classes},
        weight=5,
        accumulates=True,
    )


_BY_BATCH = kinds.one_of(*_REDUCTIONS, "batchmean"), (*_REDUCTIONS, "batchmean")

OPS = (
    _pairs("mse_loss"),
    _pairs("l1_loss"),
    _pairs("smooth_l1_loss", beta=(kinds.number(1.0, low=0), (1.0, 0.5, 0.3, 0.0))),
    _pairs("huber_loss", delta=(kinds.number(1.0, low=1e-30), (1.0, 2.0, 0.3))),
    _pairs("binary_cross_entropy", ("weight",), probabilities=("input", "target")),
    _pairs("binary_cross_entropy_with_logits", ("weight", "pos_weight"), probabilities=("target",)),
    replace(
        _pairs("kl_div", reduction=_BY_BATCH, log_target=(kinds.flag(), (False, True))),
        non_negative=("target",),
        usually={"target": "uniform"},
    ),
    _over_classes("nll_loss"),
    _over_classes("cross_entropy", label_smoothing=kinds.number(0.0, low=0)),
)
