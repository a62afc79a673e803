"""Arrays that carry a value and a radius: how far correct rounding can move the value.

A reference is written with these operators, and an `Arithmetic` supplies the error analysis. Large
arrays are deferred: elementwise steps and reductions then run a block at a time, in fixed memory.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape

from .fusing import Chain, pays
from .recording import arrayed

if TYPE_CHECKING:
    from .plain import Arithmetic

P = ParamSpec("P")
Index = tuple[slice, ...]

EXACT: Array = np.zeros(())
"""The radius of an array with no error. Every other radius has the shape of its value."""

BLOCK = 1 << 16
"""Elements in a block. A step's temporaries then stay in the processor's cache."""
HELD_WHOLE = 4 * BLOCK
"""An array of up to this many elements is not deferred."""


def blocks(shape: Shape) -> Iterator[Index]:
    """Indices that tile `shape` in row-major order, with up to `BLOCK` elements in each."""
    if math.prod(shape) <= BLOCK:
        yield (slice(None),) * len(shape)
        return
    axis = next(a for a in range(len(shape)) if math.prod(shape[a + 1 :]) <= BLOCK)
    step, inner = BLOCK // math.prod(shape[axis + 1 :]), (slice(None),) * (len(shape) - axis - 1)
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield (*(slice(i, i + 1) for i in outer), slice(start, start + step), *inner)


def within(shape: Shape, index: Index) -> Index:
    """The part of an array of `shape` that broadcasts to the block at `index`."""
    own = index[len(index) - len(shape) :]
    return tuple(slice(None) if n == 1 else part for n, part in zip(shape, own, strict=True))


def pointwise(function: Callable[P, "Bounded"]) -> Callable[P, "Bounded"]:
    """Let an elementwise function defer its work when an operand is deferred."""

    @wraps(function)
    def apply(*args: P.args, **kwargs: P.kwargs) -> "Bounded":
        if Deferred not in map(type, args):
            return function(*args, **kwargs)
        operands = [arg for arg in args if isinstance(arg, Bounded)]

        def call(*own: "Bounded") -> "Bounded":
            given = iter(own)
            parts: Any = [next(given) if isinstance(a, Bounded) else a for a in args]
            return function(*parts, **kwargs)

        def reshaped(new: Shape) -> "Bounded":
            moved: Any = [
                a.reshape(*new) if isinstance(a, Bounded) and a.shape else a for a in args
            ]
            return apply(*moved, **kwargs)

        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        alone = [operand.shape for operand in operands if operand.shape] == [shape]
        return Deferred(
            shape, Step(call, operands), operands[0].arithmetic, reshaped if alone else None
        )

    return apply


@dataclass(frozen=True)
class Step:
    """An elementwise function, which works on any block of its operands."""

    call: Callable[..., "Bounded"]
    operands: Sequence["Bounded"]

    def __call__(self, index: Index) -> "Bounded":
        return self.call(*[operand.block(index) for operand in self.operands])


class Bounded:
    """An infinite or NaN radius means that any result is right."""

    def __init__(self, value: Array, radius: Array, arithmetic: "Arithmetic") -> None:
        self.value, self.radius, self.arithmetic = value, radius, arithmetic
        self.shape: Shape = value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Those that `rearranged` moves, in its order."""
        return (self.value,) if self.radius is EXACT else (self.radius, self.value)

    @property
    def held(self) -> bool:
        """Whether all of it has been computed."""
        return "value" in vars(self)

    @property
    def step(self) -> Step | None:
        """The one that is still to be taken, to get it."""
        return None

    def fuse(self) -> None:
        """Say that all of its blocks will be asked for."""

    def rearranged(self, move: Callable[[Array], Array]) -> "Bounded":
        """Apply a function that only moves, repeats or drops elements, or pads with zeros."""
        radius = EXACT if self.radius is EXACT else move(self.radius)
        return Bounded(move(self.value), radius, self.arithmetic)

    def revalued(self, value: Array) -> "Bounded":
        """With other values in place of a padding."""
        return Bounded(value, self.radius, self.arithmetic)

    def reshape(self, *shape: int) -> "Bounded":
        return self if shape == self.shape else self.rearranged(lambda a: a.reshape(shape))

    def block(self, index: Index) -> "Bounded":
        own = within(self.shape, index)
        return self.rearranged(lambda a: a[own]) if own else self

    @property
    def T(self) -> "Bounded":
        return self.rearranged(lambda a: a.swapaxes(-1, -2))

    def changed(self, change: Callable[["Bounded"], "Bounded"]) -> "Bounded":
        """As `Choice.changed`, for a result that may be either."""
        return change(self)

    def lift(self, other: "Bounded | float") -> "Bounded":
        return other if isinstance(other, Bounded) else self.arithmetic.constant(other)

    def exactly(self, value: Array) -> "Bounded":
        """Other values, free of error, in the same arithmetic."""
        return Bounded(arrayed(value, self.arithmetic.dtype), EXACT, self.arithmetic)

    def widened(self, extra: Array) -> "Bounded":
        radius = arrayed(self.radius + extra)
        radius = radius if radius.shape == self.shape else np.broadcast_to(radius, self.shape)
        return Bounded(self.value, radius, self.arithmetic)

    @pointwise
    def __neg__(self) -> "Bounded":
        return Bounded(arrayed(-self.value, self.arithmetic.dtype), self.radius, self.arithmetic)

    @pointwise
    def __add__(self, other: "Bounded | float") -> "Bounded":
        return self.arithmetic.add(self, self.lift(other))

    def __sub__(self, other: "Bounded | float") -> "Bounded":
        return self + -other

    def __rsub__(self, other: float) -> "Bounded":
        return -self + other

    @pointwise
    def __mul__(self, other: "Bounded | float") -> "Bounded":
        if not isinstance(other, Bounded) and other == 1:
            return self
        return self.arithmetic.multiply(self, self.lift(other))

    @pointwise
    def __truediv__(self, other: "Bounded | float") -> "Bounded":
        return self.arithmetic.divide(self, self.lift(other))

    __radd__ = __add__
    __rmul__ = __mul__

    @cached_property
    def peak(self) -> Any:
        """The largest finite magnitude."""
        sizes = (np.abs(self.block(index).value) for index in blocks(self.shape))
        return max(size.max(initial=0, where=size < np.inf) for size in sizes)

    def count(self, axes: Shape) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def sum(self, axes: Shape, final: bool = False) -> "Bounded":
        """Reductions keep their axes. A `final` sum is the op's result, and exact on integers."""
        if not axes:
            return self
        return self.arithmetic.summed(self.tally(axes), self.count(axes), final)

    def mean(self, axes: Shape) -> "Bounded":
        return self.sum(axes) / self.count(axes)

    def max(self, axes: Shape) -> "Bounded":
        if not self.count(axes):
            return self.exactly(np.full(self.reduced_shape(axes), -np.inf))
        value = self.value.max(axes, keepdims=True) if axes else self.value
        if self.radius is EXACT or not axes:
            return Bounded(value, self.radius, self.arithmetic)
        return Bounded(value, _overtaking(self, value, axes), self.arithmetic)

    def tally(self, axes: Shape) -> list[Array]:
        return self.arithmetic.tally(self, lambda a: self.arithmetic.sum(a, axes))

    def reduced_shape(self, axes: Shape) -> Shape:
        return tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))


def _overtaking(x: Bounded, peak: Array, axes: Shape) -> Array:
    """How far any element may lie above the exact maximum."""
    lead = np.where(x.value == peak, 0, np.nan_to_num(peak - x.value, nan=0, posinf=np.inf))
    reach = np.where(x.radius == 0, 0, x.radius - lead)
    return np.asarray(np.nan_to_num(reach, nan=np.inf, posinf=np.inf).max(axes, keepdims=True))


class Deferred(Bounded):
    """Computed a block at a time. Reading `value` or `radius` computes the whole."""

    def __init__(
        self,
        shape: Shape,
        compute: Callable[[Index], Bounded],
        arithmetic: "Arithmetic",
        reshaped: Callable[[Shape], Bounded] | None = None,
    ) -> None:
        self.shape, self.arithmetic = shape, arithmetic
        self._by_numpy, self._reshaped = compute, reshaped
        self._last: tuple[Index, Bounded] | None = None
        """A value that is used twice is asked for the same block twice in a row."""
        self._chain: Chain | None = None

    @property
    def step(self) -> Step | None:
        own = self._by_numpy
        return own if isinstance(own, Step) and not self.held else None

    def fuse(self) -> None:
        if self._chain is None and self.step and pays(math.prod(self.shape)):
            self._chain = Chain()

    def _compute(self, index: Index) -> Bounded:
        found = self._chain and self._chain.block(self, index)
        return Bounded(found[0], found[1], self.arithmetic) if found else self._by_numpy(index)

    def __getattr__(self, name: str) -> Array:
        if name not in ("value", "radius"):
            raise AttributeError(name)
        value, radius = np.empty(self.shape, self.arithmetic.dtype), EXACT
        self.fuse()
        for index in blocks(self.shape):
            part = self._compute(index)
            value[index] = part.value
            if part.radius is not EXACT:
                radius = np.zeros(self.shape, part.radius.dtype) if radius is EXACT else radius
                radius[index] = part.radius
        self.value, self.radius = value, radius
        return value if name == "value" else radius

    def block(self, index: Index) -> Bounded:
        own = within(self.shape, index)
        if self.held:
            return super().block(own)
        if self._last is None or self._last[0] != own:
            self._last = own, self._compute(own)
        return self._last[1]

    def mapped(self, change: Callable[[Bounded], Bounded], arithmetic: "Arithmetic") -> "Deferred":
        """Through an elementwise function whose result is in another arithmetic."""

        def reshaped(shape: Shape) -> Bounded:
            moved = in_blocks(self.reshape(*shape))
            return (
                moved.mapped(change, arithmetic) if isinstance(moved, Deferred) else change(moved)
            )

        return Deferred(self.shape, Step(change, [self]), arithmetic, reshaped)

    @property
    def T(self) -> Bounded:
        shape = (*self.shape[:-2], self.shape[-1], self.shape[-2])
        return Deferred(shape, lambda i: self._compute((*i[:-2], i[-1], i[-2])).T, self.arithmetic)

    def reshape(self, *shape: int) -> Bounded:
        if shape == self.shape:
            return self
        return self._reshaped(shape) if self._reshaped else super().reshape(*shape)

    def tally(self, axes: Shape) -> list[Array]:
        self.fuse()
        shape, totals = self.reduced_shape(axes), list[Array]()
        for index in blocks(self.shape):
            fused = self._chain and self._chain.block(self, index, axes)
            parts = fused or self._compute(index).tally(axes)
            totals = totals or [np.zeros(shape, self.arithmetic.dtype) for _ in parts]
            for total, part in zip(totals, parts, strict=True):
                total[within(shape, index)] += part
        return totals

    def sum(self, axes: Shape, final: bool = False) -> Bounded:
        if self.count(axes) >= _SHORT or not axes:
            return super().sum(axes, final)

        def compute(index: Index) -> Bounded:
            whole = tuple(slice(None) if axis in axes else part for axis, part in enumerate(index))
            return self._compute(whole).sum(axes, final)

        return Deferred(self.reduced_shape(axes), compute, self.arithmetic)

    def max(self, axes: Shape) -> Bounded:
        shape = self.reduced_shape(axes)
        value = np.full(shape, -np.inf, self.arithmetic.dtype)
        radius = np.zeros(shape, self.arithmetic.dtype)
        self.fuse()
        for index in blocks(self.shape):
            part, own = self.block(index).max(axes), within(shape, index)
            value[own] = np.maximum(value[own], part.value)
            radius[own] = np.maximum(radius[own], part.radius)
        return Bounded(value, radius if radius.any() else EXACT, self.arithmetic)


def in_blocks(x: Bounded) -> Bounded:
    """`x`, such that what is computed from it is deferred if it is large."""
    if isinstance(x, Deferred) or math.prod(x.shape) <= HELD_WHOLE:
        return x
    held = Deferred(x.shape, x.block, x.arithmetic, lambda shape: in_blocks(x.reshape(*shape)))
    held.value, held.radius = x.value, x.radius
    return held


_SHORT = 32
"""A sum of fewer terms stays deferred, since its result is nearly as large as its operand."""


@dataclass(frozen=True)
class Choice:
    """An output with many right answers, such as a subgradient or the index of a tied maximum."""

    usual: Bounded
    nearest: Callable[[Array], Bounded]
    """The right answer that is nearest to a backend's, which comes in the shape of `usual`."""
    hull: Callable[[], Bounded]
    """A value with a radius that covers every right answer, for the later steps of a graph."""
    documented: bool = False
    """Whether PyTorch documents `usual`, so that any other answer is worth a word."""

    def changed(self, change: Callable[[Bounded], Bounded]) -> "Choice":
        """Each answer, after a change that keeps its elements in their order."""

        def nearest(actual: Array) -> Bounded:
            return change(self.nearest(actual.reshape(self.usual.shape)))

        return Choice(change(self.usual), nearest, lambda: change(self.hull()))
