"""Integer arithmetic. A result is exact, or undefined where a signed step may overflow."""

import math
from collections.abc import Callable

import numpy as np

from ulpfuzz.strategies.dtypes import Array, DType, Shape

from .bounded import EXACT, Bounded
from .plain import Arithmetic, Bilinear, Fold, Function2, Linear


class Exact(Arithmetic):
    def __init__(self, result: DType, magnitude: float, wraps: bool = True) -> None:
        """`magnitude` bounds every operand. Python's integers are used where int64 may not do."""
        super().__init__(np.int64 if magnitude <= 2**10 else object)
        self._result, self._largest = result, result.largest
        self._closed = (wraps and result.wraps) or result.name == "bool"
        """Whether every result is defined: it wraps, or counts as true."""

    def _in_range(self, value: Array) -> Array:
        if not self._closed:
            return value
        return np.asarray(value % (self._largest + 1) if self._result.wraps else value != 0)

    def _checked(self, value: Array, undefined: Array, *radii: Array) -> Bounded:
        value = np.asarray(self._in_range(value), self.dtype)
        undefined = undefined | (value > self._largest) | (value < self._result.lowest)
        for radius in radii:
            undefined = undefined | (radius != 0)
        return Bounded(value, np.where(undefined, np.inf, 0) if undefined.any() else EXACT, self)

    def input(self, values: Array) -> Bounded:
        return self._checked(values.astype(np.int64), np.array(False))

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        return self._checked(a.value + b.value, np.array(False), a.radius, b.radius)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        return self._checked(a.value * b.value, np.array(False), a.radius, b.radius)

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        return self.quotient(a, b, np.trunc)

    def quotient(self, a: Bounded, b: Bounded, whole: Callable[[Array], Array]) -> Bounded:
        divisor = np.where(b.value == 0, 1, b.value)
        value = np.asarray(a.value // divisor, self.dtype)
        if whole is np.trunc:
            value = np.where((value < 0) & (a.value % divisor != 0), value + 1, value)
        return self._checked(value, np.asarray(b.value == 0), a.radius, b.radius)

    def combine(self, function: Function2, a: Bounded, b: Bounded) -> Bounded:
        assert function.integers is not None
        operands = (np.asarray(x.value).astype(object) for x in (a, b))
        value = np.asarray(np.frompyfunc(function.integers, 2, 1)(*operands), object)
        return self._narrowed(value, np.equal(value, None), a.radius, b.radius)  # type: ignore[call-overload]

    def _narrowed(self, value: Array, undefined: Array, *radii: Array) -> Bounded:
        """From Python's integers of any size."""
        value = self._in_range(np.where(undefined, 0, value))
        undefined = undefined | (value > self._largest) | (value < self._result.lowest)
        return self._checked(np.where(undefined, 0, value), np.asarray(undefined), *radii)

    def product(self, x: Bounded, fold: Fold, terms: int) -> Bounded:
        # int64 wraps, which is harmless wherever no order of the factors overflows.
        sizes = np.maximum(np.abs(x.value.astype(np.float64)), 1)
        overflows = fold(np.add, np.log2(sizes)) >= math.log2(self._largest) - 1e-9
        value = np.asarray(fold(np.multiply, x.value.astype(np.int64))).astype(object)
        return self._narrowed(value, np.asarray(overflows))

    def sum(self, values: Array, axes: Shape) -> Array:
        return np.asarray(values.sum(axes, keepdims=True), values.dtype)

    def tally(self, x: Bounded, add_up: Linear) -> list[Array]:
        undefined = EXACT if x.radius is EXACT else add_up(x.radius)
        return [add_up(x.value), add_up(np.asarray(np.abs(x.value), x.value.dtype)), undefined]

    def summed(self, tally: list[Array], terms: int, final: bool) -> Bounded:
        value, size, undefined = tally
        # Some order of summation reaches the sum of the positive terms, and some the negative.
        overflows = (size + value > 2 * self._largest) | (size - value > 2 * self._largest + 2)
        return self._checked(value, np.asarray(overflows) & (not self._closed), undefined)

    def tally_products(
        self, product: Bilinear, a: Bounded, b: Bounded, terms: int, convolution: bool
    ) -> list[Array]:
        value = product(a.value, b.value, np.matmul)
        size = product(np.abs(a.value), np.abs(b.value), np.matmul)
        return [value, size, np.asarray(a.radius.sum() + b.radius.sum())]
