"""Dual numbers: a `Bounded` with its tangent. Either part may be dual itself.

A `Bounded` that is not dual is a constant. So a reference that builds a result from `.value` loses
the tangent, and must say so with `not_smooth` wherever that is not simply zero.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape

from .bounded import EXACT, Bounded
from .plain import Arithmetic

P = ParamSpec("P")


class Dual(Bounded):
    """Its parts have one shape, and are in the arithmetic that its own is `over`."""

    def __init__(self, primal: Bounded, tangent: Bounded, arithmetic: Arithmetic) -> None:
        super().__init__(primal.value, primal.radius, arithmetic)
        if tangent.shape != primal.shape:
            tangent = tangent.rearranged(lambda a: np.broadcast_to(a, primal.shape))
        self.primal, self.tangent = primal, tangent

    def rearranged(self, move: Callable[[Array], Array]) -> Bounded:
        return Dual(self.primal.rearranged(move), self.tangent.rearranged(move), self.arithmetic)

    def revalued(self, value: Array) -> Bounded:
        return Dual(self.primal.revalued(value), self.tangent, self.arithmetic)

    def widened(self, extra: Array) -> Bounded:
        undefined = np.where(extra < np.inf, 0, np.inf)
        return Dual(self.primal.widened(extra), self.tangent.widened(undefined), self.arithmetic)

    def __neg__(self) -> Bounded:
        return Dual(-self.primal, -self.tangent, self.arithmetic)

    def max(self, axes: Shape) -> Bounded:
        """At a tie, the tangent is anything among those of the tied."""
        if not axes or not self.count(axes):
            return by_parts(lambda x: x.max(axes), lambda x: x.sum(axes), self)
        floor = (self.value - self.radius).max(axes, keepdims=True)
        tied = self.value + self.radius >= floor
        count, slopes = tied.sum(axes, keepdims=True), self.tangent.value
        mean = self.tangent.rearranged(
            lambda a: np.where(tied, a, 0).sum(axes, keepdims=True) / count
        )
        spread = np.where(tied, np.abs(slopes - mean.value) + self.tangent.radius, 0).max(
            axes, keepdims=True
        )
        nested = isinstance(self.primal, Dual)
        tangent = mean.widened(np.where(count > 1, np.inf if nested else spread, 0))
        return Dual(self.primal.max(axes), tangent, self.arithmetic)


def primal(x: Bounded) -> Bounded:
    assert x.arithmetic.over is not None
    return x.primal if isinstance(x, Dual) else Bounded(x.value, x.radius, x.arithmetic.over)


def tangent(x: Bounded) -> Bounded:
    assert x.arithmetic.over is not None
    if isinstance(x, Dual):
        return x.tangent
    return Bounded(np.zeros(x.shape, x.arithmetic.dtype), EXACT, x.arithmetic.over)


def by_parts(
    on_primals: Callable[..., Bounded], on_tangents: Callable[..., Bounded], *xs: Bounded
) -> Dual:
    return Dual(on_primals(*map(primal, xs)), on_tangents(*map(tangent, xs)), xs[0].arithmetic)


def linear(function: Callable[P, Bounded]) -> Callable[P, Bounded]:
    """For a function that treats the tangents of its operands just as it treats their values."""

    @wraps(function)
    def apply(*args: P.args, **kwargs: P.kwargs) -> Bounded:
        if Dual not in map(type, args):
            return function(*args, **kwargs)
        parts: Any = [
            [part(a) if isinstance(a, Bounded) else a for a in args] for part in (primal, tangent)
        ]
        arithmetic = next(a.arithmetic for a in args if isinstance(a, Dual))
        return Dual(apply(*parts[0], **kwargs), apply(*parts[1], **kwargs), arithmetic)

    return apply


def held(x: Bounded) -> Bounded:
    """`x` as a constant: a shift that the result does not depend on."""
    return Bounded(x.value, x.radius, x.arithmetic) if isinstance(x, Dual) else x


def not_smooth(condition: Array, x: Bounded) -> Bounded:
    """`x`, whose derivatives are undefined where the condition holds."""
    if x.arithmetic.over is None or not condition.any():
        return x
    undefined = np.where(condition, np.inf, 0)
    return by_parts(lambda own: not_smooth(condition, own), lambda own: own.widened(undefined), x)
