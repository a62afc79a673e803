"""Resampling in JAX."""

from ulpfuzz.strategies.case import Case

from ..base import unless
from .formula import Formula, Writers, one_call

_METHODS = {
    "nearest-exact": "nearest",
    "bicubic": "cubic",
    **dict.fromkeys(("linear", "bilinear", "trilinear"), "linear"),
}


def _resize(case: Case) -> Formula:
    params, shape = case.arguments, case.outputs["output"].shape
    unless(params["mode"] in _METHODS and not params["align_corners"], "only half-pixel centres")
    unless(params["mode"] != "bicubic" or params["antialias"], "its cubic is the antialiased one's")
    pairs = zip(
        case.inputs["input"].shape[2:], params["scale_factor"] or (), shape[2:], strict=False
    )
    unless(
        params["recompute_scale_factor"] or all(n * f == m for n, f, m in pairs),
        "it takes only sizes",
    )
    unless(shape[0], "it takes no empty batch")
    return one_call(
        f"jax.image.resize(input, {shape}, {_METHODS[params['mode']]!r}, {params['antialias']})"
    )


OPS: Writers = {"interpolate": _resize}
