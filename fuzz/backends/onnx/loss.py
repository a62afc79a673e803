"""Losses in ONNX."""

from functools import partial

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers


def _over_classes(operator: str, case: Case) -> Node:
    unless(case.indexes and not case.params.get("label_smoothing"), "only plain class indices")
    unless(len(case.inputs["input"].shape) > 1, "it needs a batch axis")
    attributes = {name: case.params[name] for name in ("reduction", *case.changed_params)}
    return Node(operator, list(case.inputs), attributes)


OPS: Writers = {
    "nll_loss": partial(_over_classes, "NegativeLogLikelihoodLoss"),
    "cross_entropy": partial(_over_classes, "SoftmaxCrossEntropyLoss"),
}
