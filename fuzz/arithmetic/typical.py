"""The error analysis for independent roundings: the radius is a standard deviation.

A worst case grows with the n terms of a sum, and real errors with the root of n. A step that has
no rule of its own here keeps its worst case, which is only ever too generous.
"""

import math

import numpy as np

from ulpfuzz.strategies.dtypes import Array

from .bounded import EXACT, Bounded
from .plain import Bilinear, Linear
from .recording import arrayed
from .rounding import FLOAT8_UNIT, TERMS_AT_ONCE, TF32_UNIT, Rounding
from .traits import OF_FLOAT8, SYSTEMATIC

_UNIFORM = 1 / math.sqrt(3)
"""The deviation of an error that is spread evenly, as a share of its bound."""
_MANY = 64
"""The roundings of so many values average out."""


def _in_quadrature(a: Array, b: Array) -> Array:
    """`np.hypot` is ten times slower, and a reference's dtype has room for the squares."""
    if a is EXACT or b is EXACT:
        return b if a is EXACT else a
    return arrayed(np.sqrt(np.square(a) + np.square(b)))


class Typical(Rounding):
    """With the trait `SYSTEMATIC`, it leaves out rounding many values, which has no bias."""

    reach = 3

    def _beside(self, x: Bounded, bound: Array) -> Bounded:
        """It works in the memory of `bound`, which has the shape of `x`."""
        own = arrayed(bound)
        own *= _UNIFORM
        if x.radius is not EXACT:
            own *= own
            own += np.square(x.radius)
            np.sqrt(own, out=own)
        return Bounded(x.value, own, self)

    def _step(self, value: Array, carried: Array, roundings: int = 1) -> Bounded:
        own = super()._step(value, EXACT, roundings)
        return self._beside(Bounded(own.value, carried, self), own.radius)

    def _operation(self, value: Array, carried: Array) -> Bounded:
        """A sum or a product. A quotient may be a product with a rounded reciprocal."""
        if SYSTEMATIC in self._traits and value.size >= _MANY:
            return Bounded(value, np.broadcast_to(carried, value.shape), self)
        return self._step(value, carried)

    def _kept(self, x: Bounded, roundings: int) -> Bounded:
        if SYSTEMATIC in self._traits and x.value.size >= _MANY:
            return x
        least = self.dtype(max(self._storage.smallest_subnormal, self._tiny))
        bound, times = arrayed(np.abs(x.value)), math.sqrt(roundings)
        bound *= self._storage.unit * times
        return self._beside(x, np.maximum(bound, least * times, out=bound))

    def stored(self, x: Bounded) -> Bounded:
        return self._kept(x, 2)

    def _rounded_either_way(self, x: Bounded) -> Bounded:
        return self._kept(x, 1 if self._own_kernel else 2)

    def relative(self, x: Bounded, share: float) -> Bounded:
        return self._beside(x, np.abs(x.value) * share)

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        together = np.add if a.value is b.value else _in_quadrature
        return self._operation(a.value + b.value, together(a.radius, b.radius))

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        together = np.add if a.value is b.value else _in_quadrature
        parts = (
            x.radius if x.radius is EXACT else x.radius * np.abs(other.value)
            for x, other in ((a, b), (b, a))
        )
        return self._operation(a.value * b.value, together(*parts))

    def tally(self, x: Bounded, add_up: Linear) -> list[Array]:
        carried = EXACT if x.radius is EXACT else add_up(np.square(x.radius))
        return [add_up(x.value), add_up(np.square(x.value)), carried]

    def tally_products(
        self, product: Bilinear, a: Bounded, b: Bounded, terms: int, convolution: bool
    ) -> list[Array]:
        left, right = np.square(a.value), np.square(b.value)
        squares, carried = product(left, right, np.matmul), EXACT
        if a.radius is not EXACT:
            carried = carried + product(np.square(a.radius), right, np.matmul)
        if b.radius is not EXACT:
            carried = carried + product(left, np.square(b.radius), np.matmul)
        if self._tf32:
            carried = carried + 2 * squares * (TF32_UNIT * _UNIFORM) ** 2
        if self._truncates:  # Truncation errs one way, so its errors add up in full.
            unit = FLOAT8_UNIT if OF_FLOAT8 in self._traits else self._accurate.unit
            sizes = squares + np.square(product(a.value, b.value, np.matmul))
            carried = carried + sizes * ((terms / TERMS_AT_ONCE + TERMS_AT_ONCE) * unit) ** 2
        if convolution and self.transforms:
            carried = carried + np.inf  # Each transform has its own errors.
        return [product(a.value, b.value, np.matmul), squares, carried]

    def summed(self, tally: list[Array], terms: int, final: bool) -> Bounded:
        """Taken in order, which is the worst: the partial sums wander from 0 to the total."""
        value, squares, carried = tally
        partial_sums = squares * (terms / 2 + 1) + np.square(value) * (terms / 3 + 1)
        variance = carried + partial_sums * (self._accurate.unit * _UNIFORM) ** 2
        return Bounded(np.asarray(value), np.asarray(np.sqrt(variance) + terms * self._tiny), self)
