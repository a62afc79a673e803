"""Loss nodes."""

from functools import partial

import numpy as np

from .seen import Readers, Reading, Seen, reading


def _over_classes(op: str, node: Seen) -> Reading:
    """The attributes, `reduction` and `ignore_index`, have the op's names."""
    arrays = node.x, node.input(1).astype(np.int64), node.optional(2)
    return reading(op, arrays, **node.attributes)


READERS: Readers = {
    "NegativeLogLikelihoodLoss": partial(_over_classes, "nll_loss"),
    "SoftmaxCrossEntropyLoss": partial(_over_classes, "cross_entropy"),
}
