"""How far the softmax family moves when its scores are inexact.

Step by step, a score's radius would count once above the fraction bar and once below it, and a
radius near 1 would allow any result. But each result is monotonic in each score, so its range
follows from the ends of theirs. The formula then runs on the exact scores, for its own roundings.
"""

from collections.abc import Callable

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape

from .bounded import EXACT, Bounded
from .steps import by_rows

Formula = Callable[[Bounded, Shape], Bounded]

_NOISE = 2.0**-50
"""What may be left of a sum in float64 when its one large term is taken away again."""
_SLIGHT = 2.0**-10
"""Up to this radius, little is lost by the cheaper bound that moves every score at once."""
_LARGEST_EXPONENT = 700


def _log_sum(scores: Array, axes: Shape) -> Array:
    peak = scores.max(axes, keepdims=True, initial=-np.inf)
    return np.asarray(peak + np.log(np.exp(scores - peak).sum(axes, keepdims=True)))


def _log_share(own: Array, others: Array, axes: Shape, noise: float) -> Array:
    """Of each score at `own`, while the rest are at `others`."""
    peak = others.max(axes, keepdims=True, initial=-np.inf)
    weights = np.exp(others - peak)
    total = weights.sum(axes, keepdims=True)
    rest = np.maximum(total * (1 + noise) - weights, 0)
    lead = np.minimum(own - peak, _LARGEST_EXPONENT)
    return np.asarray(np.minimum(lead - np.log(rest + np.exp(lead)), 0))


def _range_of_log_share(x: Bounded, axes: Shape) -> tuple[Array, Array]:
    if x.radius is EXACT or x.radius.max(initial=0) <= _SLIGHT:
        middle = x.value - x.value.max(axes, keepdims=True, initial=-np.inf)
        middle = middle - _log_sum(middle, axes)
        moved = x.radius + (x.radius if x.radius is EXACT else x.radius.max(axes, keepdims=True))
        return middle - moved, middle + moved
    low, high = x.value - x.radius, x.value + x.radius
    return _log_share(low, high, axes, _NOISE), _log_share(high, low, axes, -_NOISE)


def of_scores(
    formula: Formula, scores: Bounded, axes: Shape, of_log_share: Callable[[Array], Array]
) -> Bounded:
    """A formula whose result is a rising function of the logarithm of each score's share."""

    def rows(x: Bounded) -> Bounded:
        result = formula(x.exactly(x.value), axes)
        # A kernel may take exp(score - logsumexp), and round each at the size of the scores.
        own = x.arithmetic.exponent(x.exactly(x.value)).radius
        shift = own + x.arithmetic.exponent(x.exactly(x.value).max(axes)).radius
        if x.radius is EXACT and own is EXACT:
            return result
        least, most = _range_of_log_share(x, axes)
        above, below = (
            of_log_share(most + shift) - result.value,
            result.value - of_log_share(least - shift),
        )
        moved = np.maximum(np.maximum(above, below), 0)
        if np.isnan(moved).any():
            moved = np.where(np.isnan(moved), np.where(np.isneginf(most), 0, np.inf), moved)
        return result.widened(moved)

    return by_rows(rows, scores, axes) if scores.arithmetic.fused else formula(scores, axes)


def total_of_scores(formula: Formula, scores: Bounded, axes: Shape) -> Bounded:
    """A formula for the logarithm of the sum of the scores' exponentials."""
    if not scores.arithmetic.fused or scores.radius is EXACT:
        return formula(scores, axes)
    result = formula(scores.exactly(scores.value), axes)
    # It is convex, so it rises further than it falls.
    moved = _log_sum(scores.value + scores.radius, axes) - _log_sum(scores.value, axes)
    inexact = (scores.radius != 0).any(axes, keepdims=True)
    return result.widened(np.where(inexact, np.nan_to_num(moved, nan=np.inf, posinf=np.inf), 0))
