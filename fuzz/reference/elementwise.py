"""What the elementwise families share."""

from collections.abc import Callable

import numpy as np

from ulpfuzz.arithmetic import steps
from ulpfuzz.arithmetic.bounded import Bounded, Choice

Gradients = dict[str, Bounded]
_LARGEST_WHOLE = 2**24


def with_slope(
    function: Callable[[Bounded], Bounded], slope: Callable[[Bounded], Bounded]
) -> tuple[Callable[..., Bounded], Callable[..., Bounded]]:
    """An op of one input, and its backward pass."""
    return lambda input: function(input), lambda grad, input: steps.within_domain(
        grad * slope(input), function(input)
    )


def inverse(x: Bounded) -> Bounded:
    return x.lift(1) / x


def positive_part(x: Bounded) -> Bounded:
    return steps.without_rounding(lambda values: np.maximum(values, 0), x)


def magnitude(x: Bounded) -> Bounded:
    return steps.without_rounding(np.abs, x)


def _bound(x: Bounded, number: float) -> Bounded:
    """A whole one is exact, so that whole numbers stay certain when they are clamped."""
    whole = abs(number) <= _LARGEST_WHOLE and number == int(number)
    return x.exactly(np.array(number)) if whole and x.arithmetic.fused else x.lift(number)


def clipped(x: Bounded, low: float | None, high: float | None) -> Bounded:
    for bound, pick in ((low, np.maximum), (high, np.minimum)):
        x = x if bound is None else steps.picking(pick, x, _bound(x, bound))
    return x


def inside(
    x: Bounded, low: float | None, high: float | None, within: Bounded, outside: Bounded
) -> Bounded:
    """A gradient that has kinks at two bounds."""
    result = within if high is None else steps.choose(x, high, within, outside, kink=True)
    return result if low is None else steps.choose(x, low, outside, result, kink=True)


def kinked(grad: Bounded, input: Bounded, left: float, right: float) -> Bounded | Choice:
    """The gradient of a function whose slope steps from `left` to `right` at 0."""
    reach = input.radius * input.arithmetic.reach
    low = np.where(input.value - reach > 0, right, left)
    high = np.where(input.value + reach < 0, left, right)
    low, high = (np.where(np.isnan(input.value), np.nan, slope) for slope in (low, high))
    return steps.any_between(grad * grad.exactly(low), grad * grad.exactly(high))


def flat(grad: Bounded, input: Bounded) -> Bounded:
    """The gradient of a function that is made of steps."""
    return steps.undefined_where(
        ~np.isfinite(grad.value), steps.spread_over(steps.zero(grad), input)
    )
