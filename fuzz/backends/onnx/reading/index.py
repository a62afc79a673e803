"""Scatter nodes that combine what they write with what is there."""

from ...base import unless
from .seen import Readers, Reading, Seen, reading

_REDUCTIONS = {"mul": "prod", "max": "amax", "min": "amin"}


def _elements(node: Seen) -> Reading:
    axis, reduction = node.attribute("axis", 0), node.attribute("reduction")
    arrays = node.x, node.input(1) % node.x.shape[axis], node.input(2)
    if reduction == "add":
        return reading("scatter_add", arrays, dim=axis)
    return reading("scatter_reduce", arrays, dim=axis, reduce=_REDUCTIONS[reduction])


def _rows(node: Seen) -> Reading:
    unless(node.attribute("reduction") == "add", "its reduction is not a sum")
    unless(node.input(1).shape[-1] == 1, "it indexes several axes")
    rows = node.input(1)[..., 0] % len(node.x)
    return reading("index_put", [node.x, rows, node.input(2)], accumulate=True)


READERS: Readers = {"ScatterElements": _elements, "ScatterND": _rows}
