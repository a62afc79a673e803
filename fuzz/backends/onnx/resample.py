"""Resampling in ONNX."""

import numpy as np

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, integers, plain

_MODES = {"nearest": "nearest", "nearest-exact": "nearest", "bicubic": "cubic"}


def _resize(case: Case) -> Node:
    params, shape, old = case.arguments, case.outputs["output"].shape, case.inputs["input"].shape
    mode, aligned = params["mode"], params["align_corners"]
    unless(mode != "area" and not (aligned and params["antialias"]), "Resize has no such mode")
    unless(shape[0], "Resize cannot scale an empty axis")
    attributes = {
        "mode": _MODES.get(mode, "linear"),
        "coordinate_transformation_mode": "align_corners"
        if aligned
        else "asymmetric"
        if mode == "nearest"
        else "half_pixel",
    }
    options: dict[str, object] = {
        "nearest_mode": "floor" if mode == "nearest" else "round_prefer_ceil"
    }
    if params["antialias"]:
        options = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    factors = params["scale_factor"]
    if not factors or aligned or params["recompute_scale_factor"]:
        return Node(
            "Resize",
            ["input", "", "", "sizes"],
            attributes | options,
            constants=integers(sizes=shape),
        )
    whole = all(
        float(np.float32(f) * np.float32(n)) // 1 == m
        for f, n, m in zip(factors, old[2:], shape[2:], strict=True)
    )
    unless(whole, "ONNX holds the scale in float32, which gives another size")
    scales = {"scales": f"np.array({[1, 1, *factors]}, np.float32)"}
    return Node("Resize", ["input", "", "scales"], attributes | options, constants=scales)


def _grid_sample(case: Case) -> Node:
    params = case.params
    options = {
        "padding_mode": params["padding_mode"],
        "align_corners": int(bool(params["align_corners"])),
    }
    return plain("GridSample", case, mode=params["mode"].removeprefix("bi"), **options)


OPS: Writers = {"interpolate": _resize, "grid_sample": _grid_sample}
