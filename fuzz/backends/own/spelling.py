"""A call of an ATen operator in the names of our own ops, for the tracer and for `model check`."""

import re
from typing import Any

import torch

from ulpfuzz.strategies.ops.spec import Op

from .aten import Call

Arguments = dict[str, Any]

RENAMED = {
    "cross_entropy_loss": "cross_entropy",
    "nll_loss_nd": "nll_loss",
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "linalg_vector_norm": "vector_norm",
    "log_sigmoid": "logsigmoid",
}
"""These have our op's arguments and results, and differ only in their names."""
_VARIANTS = {
    "true_divide": "div",
    "rsub": "sub",
    "clamp_min": "clamp",
    "clamp_max": "clamp",
    "grid_sampler": "grid_sample",
}
_RESIZE = re.compile(r"_?upsample_(\w+?)\dd(_aa)?")
_IDLE = ("cudnn_enable", "cudnn_enabled", "sparse", "sparse_grad", "half_to_float", "dtype")
"""Arguments that change no value, or only the dtype of the result."""
_NUMBERED = {
    "reduction": ("reduction", ("none", "mean", "sum")),
    "interpolation_mode": ("mode", ("bilinear", "nearest", "bicubic")),
    "padding_mode": ("padding_mode", ("zeros", "border", "reflection")),
}
"""ATen gives these choices as numbers."""


def our_name(call: Call) -> str:
    """It need not be that of an op of ours."""
    name = call.name.removesuffix("_").removesuffix("_with_indices")
    return "interpolate" if _RESIZE.fullmatch(name) else (RENAMED | _VARIANTS).get(name, name)


def _respelt(call: Call) -> Arguments:
    name, given = call.name.removesuffix("_"), {}
    for key, value in call.arguments.items():
        if key in _NUMBERED:
            key, choices = _NUMBERED[key]
            value = choices[value]
        elif key == "unbiased":
            key, value = "correction", int(value)
        elif key == "padding_idx" and value < 0:
            continue
        given["input" if key in ("self", "indices") else key] = value
    if resize := _RESIZE.fullmatch(name):
        given |= {
            "size": given.pop("output_size"),
            "scale_factor": given.pop("scale_factors", None),
        }
        given |= {"mode": resize[1].replace("_", "-"), "antialias": bool(resize[2])}
    elif name.endswith("_with_indices") or name.startswith("adaptive_max_pool"):
        given["return_indices"] = True
    elif name == "rsub":
        given["input"], given["other"] = given["other"], given["input"]
    elif name == "einsum" and len(given["tensors"]) <= 2:
        given |= dict(zip(("input", "other"), given.pop("tensors"), strict=False))
    return given


def our_arguments(call: Call, op: Op) -> Arguments | None:
    """None if an argument is set that the op does not have."""
    defaults, found = {own.name: own.default_value for own in call.schema}, {}
    for name, value in _respelt(call).items():
        is_tensor = isinstance(value, torch.Tensor)
        if name in op.inputs or (name in op.params and not is_tensor):
            found[name] = value
        elif name not in _IDLE and (is_tensor or value != defaults.get(name)):
            return None
    return {name: value for name, value in found.items() if value is not None}
