"""The steps that references are made of, with no error analysis.

As it stands this is the `naive` backend's arithmetic: one dtype, and every sum taken in order.
`Rounding` and `Exact` add the analysis for floats and for integers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.strategies.dtypes import Array, DType, Shape, portable

from .bounded import BLOCK, EXACT, HELD_WHOLE, Bounded, Deferred, Step
from .recording import arrayed

Linear = Callable[[Array], Array]
"""Adds up elements of an array."""
Fold = Callable[[np.ufunc, Array], Array]
"""Combines elements of an array, by `np.add` or `np.multiply`."""
Dot = Callable[[Array, Array], Array]
Bilinear = Callable[[Array, Array, Dot], Array]
"""Adds up products of the elements of two arrays, with the matrix product that it is given."""


@dataclass(frozen=True)
class Function:
    """A monotonic library function, and the error in ULPs that any good library stays within."""

    name: str
    """The reference `<name>_backward` has its slope."""
    apply: Callable[[Array], Array]
    ulps: int
    flushes: bool = False
    """Whether the usual formula overflows to give 0 where the result is subnormal."""
    scale: float = 0
    """The allowance is in ULPs of the result, or of this if it is larger."""
    periodic: bool = False
    """Whether it is monotonic only over short stretches."""
    exponential: bool = False


@dataclass(frozen=True)
class Function2:
    """A library function of two numbers, monotonic in each, with its allowance in ULPs."""

    name: str
    apply: Callable[[Array, Array], Array]
    ulps: int
    jumps: bool = False
    """Whether an operand's slightest error may move the result by any amount."""
    integers: Callable[[int, int], int | None] | None = None
    """The function on Python's integers. None is undefined."""


class Arithmetic:
    transforms = False
    """Whether a convolution may go through a transform, which mixes all of its operands."""
    fused = False
    """Whether this is a graph, in which operands are inexact and constants may be folded."""
    over: "Arithmetic | None" = None
    """If its values are dual numbers: the arithmetic of their parts."""
    holds_whole = False
    """Whether no array may be deferred, as dual numbers need."""
    refines = False
    """Whether a value is taken from a well-conditioned formula, where the textbook one cancels."""
    reach = 1
    """In radii: how far from a kink or a threshold a value may still fall on its other side."""
    largest = math.inf
    """Of the dtype in which a correct kernel computes."""
    follows_pytorch = True
    """Whether a number is due where PyTorch documents one, although the formula gives NaN."""
    unusual = False
    """Whether a value or radius has left the finite range, so that steps must look for it."""

    def __init__(self, dtype: type[Any]) -> None:
        self.dtype = dtype

    def _exactly(self, value: Array) -> Bounded:
        return Bounded(arrayed(value, self.dtype), EXACT, self)

    def for_dtype(self, storage: DType) -> "Arithmetic":
        """The same model, for a step of a graph that has this dtype."""
        return self

    def adopted(self, x: Bounded) -> Bounded:
        """A value of a graph, which comes from a step in another dtype."""
        return x

    def rounded(self, x: Bounded) -> Bounded:
        """A value of a graph, which may be stored in its dtype or kept wider."""
        return x

    def relative(self, x: Bounded, share: float) -> Bounded:
        """A value that may be off by this share of itself."""
        return x

    def exponent(self, x: Bounded) -> Bounded:
        """The operand of an exponential, which a user's kernel may first scale or shift."""
        return x

    def read(self, values: Array, prepare: Callable[[Bounded], Bounded] = lambda x: x) -> Bounded:
        """An input, which is deferred if it is large. `prepare` works element by element."""
        if values.size <= HELD_WHOLE or self.holds_whole:
            return prepare(self.input(values))

        def reshaped(shape: Shape) -> Bounded:
            return self.read(values.reshape(shape), prepare)

        step = Step(lambda raw: prepare(self.input(raw.value)), [Bounded(values, EXACT, self)])
        return Deferred(values.shape, step, self, reshaped)

    def input(self, values: Array) -> Bounded:
        return self._exactly(portable(values))

    def constant(self, number: float) -> Bounded:
        return self._exactly(np.asarray(number))

    def add(self, a: Bounded, b: Bounded) -> Bounded:
        return self._exactly(a.value + b.value)

    def multiply(self, a: Bounded, b: Bounded) -> Bounded:
        return self._exactly(a.value * b.value)

    def divide(self, a: Bounded, b: Bounded) -> Bounded:
        return self._exactly(a.value / b.value)

    def quotient(self, a: Bounded, b: Bounded, whole: Callable[[Array], Array]) -> Bounded:
        """Divide, and round to a whole number with `np.floor` or `np.trunc`."""
        return self._exactly(whole(a.value / b.value))

    def centre(self, x: Bounded, mean: Bounded) -> Bounded:
        return x - mean

    def apply(self, function: Function, x: Bounded) -> Bounded:
        return self._exactly(function.apply(x.value))

    def combine(self, function: Function2, a: Bounded, b: Bounded) -> Bounded:
        return self._exactly(function.apply(a.value, b.value))

    def product(self, x: Bounded, fold: Fold, terms: int) -> Bounded:
        """Products of up to `terms` elements each, in any order."""
        return self._exactly(fold(np.multiply, x.value))

    def converted(self, x: Bounded) -> Bounded:
        """A number that a kernel may first round to the storage dtype."""
        return x

    def stored(self, x: Bounded) -> Bounded:
        """A forward output, as the backward pass reads it back."""
        return x

    def saturating(self, x: Bounded) -> Bounded:
        """The result of a function of scale 1, whose tail may be only absolutely accurate."""
        return x

    def conditioned(self, x: Bounded, terms: Sequence[Array], share: bool) -> Bounded:
        """`x`, whose exact value is the sum of `terms`. A `share` lies between 0 and 1."""
        return x

    def in_any_order(self, result: Bounded, factors: Sequence[Bounded], terms: int) -> Bounded:
        """`result` comes from products of `factors`, which a kernel may multiply in any order."""
        return result

    def sum(self, values: Array, axes: Shape) -> Array:
        shape = [1 if axis in axes else size for axis, size in enumerate(values.shape)]
        if not values.size:
            return np.zeros(shape, values.dtype)
        rows = np.moveaxis(values, sorted(axes), range(-len(axes), 0)).reshape(math.prod(shape), -1)
        return np.add.accumulate(rows, axis=1)[:, -1].reshape(shape).copy()

    def dot(self, a: Array, b: Array) -> Array:
        total = np.matmul(a[..., :0], b[..., :0, :])
        step = max(BLOCK // max(total.size, 1), 1)
        for start in range(0, a.shape[-1], step):
            terms = a[..., start : start + step, None] * b[..., None, start : start + step, :]
            terms[..., 0, :] += total
            total = np.add.accumulate(terms, axis=-2)[..., -1, :]
        return np.asarray(total)

    def tally(self, x: Bounded, add_up: Linear) -> list[Array]:
        """What `summed` needs to know of some terms. Tallies of parts add up to the whole's."""
        return [add_up(x.value)]

    def summed(self, tally: list[Array], terms: int, final: bool) -> Bounded:
        return self._exactly(tally[0])

    def tally_products(
        self, product: Bilinear, a: Bounded, b: Bounded, terms: int, convolution: bool
    ) -> list[Array]:
        """The tally of sums of `terms` products each."""
        return [product(a.value, b.value, self.dot)]
