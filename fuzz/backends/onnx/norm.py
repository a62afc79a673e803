"""Normalisation in ONNX, whose nodes require the parameters that a case may leave out."""

from dataclasses import replace

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.tensor import Tensor

from ..base import unless
from .node import Node, Writers, float_attribute

_NEUTRAL = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
_DOUBLE = 11


def _node(operator: str, case: Case, names: list[str], shape: Shape, **attributes: object) -> Node:
    dtype = list(case.inputs.values())[-1].dtype
    absent = [name for name in names if name not in case.inputs]
    fillers = {name: Tensor(dtype, shape, np.array(_NEUTRAL[name])) for name in absent}
    attributes["epsilon"] = float_attribute(case, "eps")
    return Node(operator, ["input", *names], attributes, fillers=fillers)


def _batch_norm(case: Case) -> Node:
    shape = case.inputs["input"].shape
    node = _node("BatchNormalization", case, list(_NEUTRAL), shape[1:2])
    if not case.params["training"]:
        return node
    unless(shape[0], "ONNX leaves the statistics of an empty batch undefined")
    # ONNX weighs the old value by its momentum, and its running variance is the biased one.
    kept = 1 - float(case.params["momentum"])
    comparable = "running_mean" in case.outputs and float(np.float32(kept)) == kept
    return replace(
        node,
        attributes={**node.attributes, "momentum": kept, "training_mode": 1},
        outputs=("output", "new_mean", "new_var"),
        written=("running_mean", "running_var"),
        results={"output": "output", **({"running_mean": "new_mean"} if comparable else {})},
    )


def _stashed(
    operator: str, case: Case, names: list[str], shape: Shape, **attributes: object
) -> Node:
    unless(len({t.dtype for t in case.inputs.values()}) == 1, f"{operator} takes one dtype")
    if case.dtype == "float64":
        attributes["stash_type"] = _DOUBLE
    return _node(operator, case, names, shape, **attributes)


def _layer_norm(case: Case) -> Node:
    shape, names = (
        case.params["normalized_shape"],
        ["weight", *(["bias"] * ("bias" in case.inputs))],
    )
    # A weight broadcasts, so an absent one needs only the last axis.
    node = _stashed("LayerNormalization", case, names, shape[-1:], axis=-len(shape))
    return replace(node, has_bfloat16=True)


def _rms_norm(case: Case) -> Node:
    shape = case.params["normalized_shape"]
    return replace(
        _stashed("RMSNormalization", case, ["weight"], shape, axis=-len(shape)), opset=23
    )


def _instance_norm(case: Case) -> Node:
    unless("running_mean" not in case.inputs, "InstanceNormalization has no running statistics")
    unless(len({t.dtype for t in case.inputs.values()}) == 1, "it takes one dtype")
    return _node("InstanceNormalization", case, ["weight", "bias"], case.inputs["input"].shape[1:2])


def _group_norm(case: Case) -> Node:
    shape, groups = case.inputs["input"].shape, case.params["num_groups"]
    return _stashed("GroupNormalization", case, ["weight", "bias"], shape[1:2], num_groups=groups)


OPS: Writers = {
    "batch_norm": _batch_norm,
    "layer_norm": _layer_norm,
    "group_norm": _group_norm,
    "rms_norm": _rms_norm,
    "instance_norm": _instance_norm,
}
