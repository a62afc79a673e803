"""Matrix product nodes."""

import numpy as np

from ...base import unless
from .seen import Readers, Reading, Seen, reading


def _gemm(node: Seen) -> Reading:
    a, b, c = node.x, node.input(1), node.optional(2)
    a = a.T if node.attribute("transA") else a
    scales = {name: node.attribute(name, 1.0) for name in ("alpha", "beta")}
    if node.attribute("transB"):
        if set(scales.values()) == {1} and (c is None or c.shape == b.shape[:1]):
            return reading("linear", [a, b, c])
        b = b.T
    return reading("addmm", [np.zeros((), a.dtype) if c is None else c, a, b], **scales)


def _einsum(node: Seen) -> Reading:
    unless(len(node.inputs) <= 2, "it has over two operands")
    return reading("einsum", node.inputs, equation=node.attribute("equation"))


READERS: Readers = {
    "MatMul": lambda node: reading("matmul", node.inputs),
    "Gemm": _gemm,
    "Einsum": _einsum,
}
