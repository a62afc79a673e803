"""The arithmetic of dual numbers: the chain rule, in the steps of another arithmetic."""

from collections.abc import Callable, Sequence

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape

from .bounded import Bounded
from .dual import Dual, by_parts, not_smooth, primal, tangent
from .plain import Arithmetic, Bilinear, Fold, Function, Function2, Linear
from .steps import accumulate, where, zero

Slope = Callable[[str, Sequence[Bounded], Sequence[Bounded | None]], Bounded]
"""The tangent of the library function of this name, from its operands and their tangents."""


def _varies(x: Bounded) -> bool:
    return isinstance(x, Dual)


class Differentiating(Arithmetic):
    follows_pytorch = False

    def __init__(self, over: Arithmetic, slope: Slope) -> None:
        super().__init__(over.dtype)
        self.over = self._inner = over
        self.transforms, self._slope = over.transforms, slope

    def held(self, x: Bounded) -> Bounded:
        """A value of the inner arithmetic, with no tangent in this one."""
        plain = Bounded(x.value, x.radius, self)
        return Dual(x, tangent(plain), self) if _varies(x) else plain

    def _each(self, step: Callable[..., Bounded], *xs: Bounded) -> Bounded:
        """A step that is linear."""
        return (
            by_parts(step, step, *xs)
            if any(map(_varies, xs))
            else self.held(step(*map(primal, xs)))
        )

    def constant(self, number: float) -> Bounded:
        return self.held(self._inner.constant(number))

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        """A kernel may take each tangent through the later steps, and only then add them."""
        if _varies(a) and _varies(b):
            apart = (tangent(x) * tangent(x).lift(1) for x in (a, b))
            return self._joined(primal(a) + primal(b), *apart)
        return self._each(self._inner.add, a, b)

    def centre(self, x: Bounded, mean: Bounded) -> Bounded:
        return self._each(self._inner.centre, x, mean)

    def converted(self, x: Bounded) -> Bounded:
        return self._each(self._inner.converted, x)

    def stored(self, x: Bounded) -> Bounded:
        return self._each(self._inner.stored, x)

    def saturating(self, x: Bounded) -> Bounded:
        return self._each(self._inner.saturating, x)

    def in_any_order(self, result: Bounded, factors: Sequence[Bounded], terms: int) -> Bounded:
        values, slopes = list(map(primal, factors)), [tangent(x) for x in factors if _varies(x)]
        return by_parts(
            lambda x: self._inner.in_any_order(x, values, terms),
            lambda x: self._inner.in_any_order(x, [*values, *slopes], terms),
            result,
        )

    def _joined(self, value: Bounded, *slopes: Bounded | None) -> Bounded:
        present = [slope for slope in slopes if slope is not None]
        return Dual(value, sum(present[1:], present[0]), self) if present else self.held(value)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        left = tangent(a) * primal(b) if _varies(a) else None
        right = primal(a) * tangent(b) if _varies(b) else None
        return self._joined(primal(a) * primal(b), left, right)

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        ratio = primal(a) / primal(b)
        above = tangent(a) / primal(b) if _varies(a) else None
        return self._joined(ratio, above, -ratio * tangent(b) / primal(b) if _varies(b) else None)

    def quotient(self, a: Bounded, b: Bounded, whole: Callable[[Array], Array]) -> Bounded:
        return self.held(self._inner.quotient(primal(a), primal(b), whole))

    def _called(self, name: str, value: Bounded, *xs: Bounded) -> Bounded:
        tangents = [tangent(x) if _varies(x) else None for x in xs]
        return self._joined(
            value, self._slope(name, list(map(primal, xs)), tangents) if any(tangents) else None
        )

    def apply(self, function: Function, x: Bounded) -> Bounded:
        return self._called(function.name, self._inner.apply(function, primal(x)), x)

    def combine(self, function: Function2, a: Bounded, b: Bounded) -> Bounded:
        return self._called(
            function.name, self._inner.combine(function, primal(a), primal(b)), a, b
        )

    def product(self, x: Bounded, fold: Fold, terms: int) -> Bounded:
        """With one factor of zero, only its own tangent counts; with more, none."""
        own, zeros = primal(x), x.value == 0
        factors, count = where(zeros, own.lift(1), own), fold(np.add, zeros.astype(int))
        shares = tangent(x) / factors

        def total(chosen: Array) -> Bounded:
            return accumulate(lambda a: fold(np.add, a), where(chosen, shares, zero(own)), terms)

        rate = where(count == 0, total(~zeros), where(count == 1, total(zeros), zero(own)))
        slope = not_smooth(count > 0, self._inner.product(factors, fold, terms) * rate)
        return Dual(self._inner.product(own, fold, terms), slope, self)

    def sum(self, values: Array, axes: Shape) -> Array:
        return self._inner.sum(values, axes)

    def tally(self, x: Bounded, add_up: Linear) -> list[Array]:
        return [*self._inner.tally(primal(x), add_up), *self._inner.tally(tangent(x), add_up)]

    def tally_products(
        self, product: Bilinear, a: Bounded, b: Bounded, terms: int, convolution: bool
    ) -> list[Array]:
        pairs = (primal(a), primal(b)), (tangent(a), primal(b)), (primal(a), tangent(b))
        value, left, right = (
            self._inner.tally_products(product, *pair, terms, convolution) for pair in pairs
        )
        return [*value, *(first + second for first, second in zip(left, right, strict=True))]

    def summed(self, tally: list[Array], terms: int, final: bool) -> Bounded:
        half = len(tally) // 2
        value = self._inner.summed(tally[:half], terms, final)
        return Dual(value, self._inner.summed(tally[half:], 2 * terms, False), self)
