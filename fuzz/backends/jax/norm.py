"""Normalisation, composed from JAX's mean, variance and rsqrt. Core JAX has no such layers."""

import math

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape

from ..base import unless
from .formula import Formula, Writers, one_call


def _normalise(case: Case, view: Shape, axes: Shape | None, parameters: Shape) -> list[str]:
    if axes is None:
        statistics = f"running_mean.reshape{parameters}, running_var.reshape{parameters}"
    else:
        statistics = f"x.mean({axes}, keepdims=True), x.var({axes}, keepdims=True)"
    result = f"(x - mean) * jax.lax.rsqrt(var + {case.params['eps']!r})"
    for name, operator in (("weight", "*"), ("bias", "+")):
        if name in case.inputs:
            result += f" {operator} {name}.reshape{parameters}"
    return [
        f"x = input.reshape{view}",
        f"mean, var = {statistics}",
        f"output = ({result}).reshape(input.shape)",
    ]


def _batch_norm(case: Case) -> Formula:
    batch, channels, *space = case.inputs["input"].shape
    unless(batch, "the composition has no statistics for an empty batch")
    axes = (0, 2) if case.params["training"] else None
    lines = _normalise(case, (batch, channels, math.prod(space)), axes, (channels, 1))
    if "running_mean" in case.outputs:
        count, momentum = batch * math.prod(space), case.params["momentum"]
        for name, new in (("mean", "mean"), ("var", f"var * {count / (count - 1)!r}")):
            update = f"{1 - momentum!r} * running_{name} + {momentum!r} * ({new}).ravel()"
            lines.append(f"running_{name} = {update}")
    return Formula(lines, composed=True)


def _instance_norm(case: Case) -> Formula:
    unless("running_mean" not in case.outputs, "the composition keeps no running statistics")
    batch, channels, *space = case.inputs["input"].shape
    axes = (2,) if case.params["use_input_stats"] else None
    return Formula(_normalise(case, (batch, channels, math.prod(space)), axes, (channels, 1)), True)


def _rms_norm(case: Case) -> Formula:
    axes = tuple(range(-len(case.params["normalized_shape"]), 0))
    scale = (
        f"jax.lax.rsqrt((input * input).mean({axes}, keepdims=True) + {case.arguments['eps']!r})"
    )
    return one_call(f"input * {scale}" + " * weight" * ("weight" in case.inputs), composed=True)


def _layer_norm(case: Case) -> Formula:
    shape, rank = case.inputs["input"].shape, len(case.params["normalized_shape"])
    rows, width = math.prod(shape[:-rank]), math.prod(shape[-rank:])
    return Formula(_normalise(case, (rows, width), (1,), (1, width)), composed=True)


def _group_norm(case: Case) -> Formula:
    (batch, channels, *space), groups = case.inputs["input"].shape, case.params["num_groups"]
    view = (batch, groups, channels // groups, math.prod(space))
    return Formula(_normalise(case, view, (2, 3), (*view[1:3], 1)), composed=True)


OPS: Writers = {
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "rms_norm": _rms_norm,
}
