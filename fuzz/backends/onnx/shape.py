"""Ops that only move elements, in ONNX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.shape import margins

from .node import Node, Writers, integers, scalars

_MODES = {"replicate": "edge", "circular": "wrap"}


def _pad(case: Case) -> Node:
    mode = case.params["mode"]
    before, after = zip(*margins(case.params["pad"], len(case.inputs["input"].shape)), strict=True)
    constants = integers(pads=before + after)
    if case.params["value"] is not None:
        constants |= scalars(case, value=case.params["value"])
    return Node("Pad", ["input", *constants], {"mode": _MODES.get(mode, mode)}, constants=constants)


def _transpose(case: Case) -> Node:
    order, first, second = list(range(len(case.inputs["input"].shape))), *case.params.values()
    order[first], order[second] = order[second], order[first]
    return Node("Transpose", ["input"], {"perm": order})


OPS: Writers = {"pad": _pad, "transpose": _transpose}
