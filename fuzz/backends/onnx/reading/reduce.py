"""Nodes that reduce, scan or sort along axes, and the softmax family."""

import math
from dataclasses import replace
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from ...base import unless
from .seen import Readers, Reading, Seen, reading

_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSumExp": "logsumexp"}


def _axes(node: Seen) -> list[int]:
    axes = node.setting("axes", 1)
    unless(axes or not node.attribute("noop_with_empty_axes"), "it reduces nothing")
    return list(axes or range(node.x.ndim))


def _reduction(op: str, node: Seen, **params: Any) -> Reading:
    keepdim = bool(node.attribute("keepdims", 1))
    return reading(op, [node.x], dim=_axes(node), keepdim=keepdim, **params)


def _without_reduced_axes(found: Reading) -> Reading:
    return replace(found, arrange=lambda y: y.reshape(found.case.outputs["output"].shape))


def _product(node: Seen) -> Reading:
    """The op reduces one axis, so several are first merged into the last."""
    x, axes = node.x, _axes(node)
    if len(axes) != 1:
        terms = math.prod(x.shape[axis] for axis in axes)
        x = np.moveaxis(x, axes, range(-len(axes), 0))
        x, axes = x.reshape(*x.shape[: x.ndim - len(axes)], terms), [-1]
    return _without_reduced_axes(reading("prod", [x], dim=axes[0]))


def _sum_of_squares(node: Seen) -> Reading:
    """It is the input's inner product with itself."""
    labels = ascii_lowercase[: node.x.ndim]
    reduced = {labels[axis] for axis in _axes(node)}
    equation = f"{labels},{labels}->{''.join(c for c in labels if c not in reduced)}"
    return _without_reduced_axes(reading("einsum", [node.x, node.x], equation=equation))


def _scan(op: str, neutral: float, node: Seen) -> Reading:
    axis = node.input(1).item()

    def in_scan_order(values: Array) -> Array:
        return np.flip(values, axis) if node.attribute("reverse") else values

    x = in_scan_order(node.x)
    if node.attribute("exclusive"):
        x = np.roll(x, 1, axis)
        np.moveaxis(x, axis, 0)[:1] = neutral
    return replace(reading(op, [x], dim=axis), arrange=in_scan_order)


def _softmax(op: str, node: Seen) -> Reading:
    if node.opset >= 13:
        return reading(op, [node.x], dim=node.attribute("axis", -1))
    rows = node.x.reshape(*node.x.shape[: node.attribute("axis", 1)], -1)
    return replace(reading(op, [rows], dim=-1), arrange=lambda y: y.reshape(rows.shape))


def _top(node: Seen) -> Reading:
    flags = {name: bool(node.attribute(name, 1)) for name in ("largest", "sorted")}
    count = np.ravel(node.setting("k", 1)).item()
    return reading("topk", [node.x], k=count, dim=node.attribute("axis", -1), **flags)


READERS: Readers = {
    **{f"Reduce{name}": partial(_reduction, op) for name, op in _REDUCTIONS.items()},
    **{f"ReduceL{order}": partial(_reduction, "vector_norm", ord=order) for order in (1, 2)},
    "ReduceProd": _product,
    "ReduceSumSquare": _sum_of_squares,
    "CumSum": partial(_scan, "cumsum", 0),
    "CumProd": partial(_scan, "cumprod", 1),
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "TopK": _top,
}
