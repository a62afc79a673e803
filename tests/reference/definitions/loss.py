"""Losses."""

import mpmath as mp
import numpy as np

from .elementwise import pointwise
from .reduce import log_softmax


def loss(function):
    """An absent weight is 1."""

    def reduced(reduction, **arguments):
        given = {k: np.array(1, object) if v is None else v for k, v in arguments.items()}
        losses = pointwise(function)(**given)
        divisor = {"mean": losses.size, "batchmean": len(losses)}.get(reduction, 1)
        return losses if reduction == "none" else losses.sum() / divisor

    return reduced


def huber(x, y, delta):
    return (x - y) ** 2 / 2 if abs(x - y) <= delta else delta * (abs(x - y) - mp.mpf(delta) / 2)


def entropy(p, y, weight, pos_weight=1):
    return -weight * (pos_weight * y * mp.log(p) + (1 - y) * mp.log(1 - p))


def nll_loss(input, target, weight, ignore_index, reduction, label_smoothing=0):
    axis, soft = int(input.ndim > 1), target.dtype == object
    count, smoothing = input.shape[axis], mp.mpf(label_smoothing)
    weight = np.ones(count, object) if weight is None else weight
    rows = np.moveaxis(input, axis, -1).reshape(-1, count)
    targets = np.moveaxis(target, axis, -1).reshape(-1, count) if soft else target.ravel()
    losses, divisor = [], 0
    for logs, own in zip(rows, targets, strict=True):
        if not soft and own == ignore_index:
            losses.append(mp.mpf(0))
            continue
        chances = own if soft else [int(own == label) for label in range(count)]
        smoothed = [p * (1 - smoothing) + smoothing / count for p in chances]
        losses.append(-mp.fsum(weight * logs * smoothed))
        divisor += 1 if soft else weight[own]
    if reduction == "none":
        return np.array(losses)
    return mp.fsum(losses) / (divisor or mp.nan) if reduction == "mean" else mp.fsum(losses)


def cross_entropy(input, **arguments):
    return nll_loss(log_softmax(input, int(input.ndim > 1)), **arguments)


LOSSES = {
    "mse_loss": lambda x, y: (x - y) ** 2,
    "l1_loss": lambda x, y: abs(x - y),
    "huber_loss": huber,
    "smooth_l1_loss": lambda x, y, beta: huber(x, y, beta) / beta if beta else abs(x - y),
    "kl_div": lambda x, y, log_target: mp.exp(y) * (y - x) if log_target else y * (mp.log(y) - x),
    "binary_cross_entropy": entropy,
    "binary_cross_entropy_with_logits": lambda x, *rest: entropy(1 / (1 + mp.exp(-x)), *rest),
}
DEFINITIONS = {
    **{name: loss(function) for name, function in LOSSES.items()},
    "nll_loss": nll_loss,
    "cross_entropy": cross_entropy,
}
