"""Nodes that read an image between its pixels."""

import math
from typing import Any

from ...base import unless
from .seen import Readers, Reading, Seen, reading

_NEAREST = {
    ("asymmetric", "floor"): "nearest",
    ("half_pixel", "round_prefer_ceil"): "nearest-exact",
}
"""By the grid and the rounding."""
_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
"""By the input's rank."""
_SAMPLING = {"linear": "bilinear", "cubic": "bicubic"}
"""Before opset 20, GridSample had the op's names."""


def _target(node: Seen) -> dict[str, list[Any]]:
    """The op's `size` or `scale_factor`."""
    sizes, rank = node.setting("sizes", 3), node.x.ndim
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    unless(not sizes or policy == "stretch", "it keeps the aspect ratio")
    unchanged = list(node.x.shape) if sizes else [1] * rank
    target, given = unchanged.copy(), sizes or node.setting("scales", 2)
    for axis, value in zip(node.attribute("axes", range(rank)), given, strict=True):
        target[axis] = value
    unless(rank in _LINEAR and target[:2] == unchanged[:2], "it is not over the spatial axes")
    return {"size" if sizes else "scale_factor": target[2:]}


def _grid(node: Seen, target: dict[str, list[Any]]) -> str:
    """`pytorch_half_pixel` is `half_pixel`, except that a lone output reads the first pixel."""
    grid: str = node.attribute("coordinate_transformation_mode", "half_pixel")
    if grid != "pytorch_half_pixel":
        return grid
    for axis, old in enumerate(node.x.shape[2:]):
        new = target["size"][axis] if "size" in target else old * target["scale_factor"][axis]
        unless(math.floor(new) > 1 or old == 1, "it reads the first pixel for a size of 1")
    return "half_pixel"


def _resize(node: Seen) -> Reading:
    unless(node.opset >= 11, "its opset is below 11")
    mode, target = node.attribute("mode", "nearest"), _target(node)
    grid = _grid(node, target)
    if mode == "nearest":
        rule = grid, node.attribute("nearest_mode", "round_prefer_floor")
        unless(rule in _NEAREST, "it rounds otherwise")
        return reading("interpolate", [node.x], mode=_NEAREST[rule], **target)
    unless(grid in ("half_pixel", "align_corners"), f"its grid is {grid}")
    cubic, antialias = mode == "cubic", bool(node.attribute("antialias"))
    aligned = grid == "align_corners"
    unless(not (aligned and antialias), "it antialiases with aligned corners")
    if cubic:
        usual = -0.5 if antialias else -0.75
        unless(node.attribute("cubic_coeff_a", -0.75) == usual, f"its cubic_coeff_a is not {usual}")
    if cubic or antialias:  # Between two pixels, the edge gives the same either way.
        excludes = bool(node.attribute("exclude_outside"))
        unless(excludes == antialias, f"its exclude_outside is not {antialias:d}")
    params = {"align_corners": aligned, "antialias": antialias, **target}
    return reading(
        "interpolate", [node.x], mode="bicubic" if cubic else _LINEAR[node.x.ndim], **params
    )


def _grid_sample(node: Seen) -> Reading:
    mode = node.attribute("mode", "linear")
    return reading(
        "grid_sample",
        node.inputs,
        mode=_SAMPLING.get(mode, mode),
        padding_mode=node.attribute("padding_mode", "zeros"),
        align_corners=bool(node.attribute("align_corners")),
    )


READERS: Readers = {"Resize": _resize, "GridSample": _grid_sample}
