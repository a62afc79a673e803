"""What the analysis of a graph needs to know of an op, beyond its own reference."""

from typing import Any

_SELECTING = (
    "neg abs relu amax amin maximum minimum sort topk gather index_select embedding scatter"
)
_WEIGHING = "softmax log_softmax exp exp2 sigmoid"
_MASKED = "add sub amax softmax log_softmax logsumexp cross_entropy scaled_dot_product_attention"
_ROUNDINGS = {"add": 0, "sub": 0, "neg": 0, "to": 0, "mul": 0, "square": 0, "exp": 0}
_COMPOSED = 2
"""PyTorch has no kernel for the gradient of most arithmetic. That of `a / b` takes three ops."""


def in_graphs(name: str, family: str) -> dict[str, Any]:
    """Fields of `Op`. The last rounding of a gradient is not counted, since every op has it."""
    composed = family in ("unary", "binary")
    return {
        "selects": name in _SELECTING.split(),
        "weighs": name in _WEIGHING.split(),
        "takes_masks": name in _MASKED.split(),
        "backward_roundings": _ROUNDINGS.get(name, _COMPOSED * composed),
    }
