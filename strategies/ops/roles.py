"""What the judge needs to know of an op, beyond its own reference. Most of it is for graphs."""

from typing import Any

_SELECTING = (
    "neg abs relu amax amin maximum minimum sort topk gather index_select embedding scatter"
)
_WEIGHING = "softmax log_softmax exp exp2 sigmoid"
_MASKED = "add sub amax softmax log_softmax logsumexp cross_entropy scaled_dot_product_attention"
_MASKED_INPUTS = {
    ("input",): (
        "softmax log_softmax logsumexp logcumsumexp exp exp2 sigmoid amax argmax sort topk sub"
        " cross_entropy nll_loss addmm baddbmm max_pool1d max_pool2d max_pool3d"
        " adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d"
    ),
    ("input", "other"): "add maximum logaddexp logaddexp2",
    ("attn_mask",): "scaled_dot_product_attention",
}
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
        "masked_inputs": next((k for k, ops in _MASKED_INPUTS.items() if name in ops.split()), ()),
        "backward_roundings": _ROUNDINGS.get(name, _COMPOSED * composed),
    }
