"""The size of an output's elements, and what that makes of their budgets.

A budget is *wide* where a real fault could hide in it, and an element is *judged* only where its
budget is well below the size of the values around it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, Shape, portable
from ulpfuzz.strategies.tensor import Tensor

MASKING = -1e4
"""A value at or below this may be a mask's fill, which says nothing of the others' size."""
_NARROW_ROUNDINGS, _WIDE_ROUNDINGS = 4, 128
"""An error of so many roundoffs of its neighbours' size is one that any correct kernel may have."""
_ENOUGH = 2048
"""Elements, to tell the size of the largest hundredth."""
_SLIGHT = 4
_MANY = 1 / 16
_NOISE = 2.0**-20
"""Exact values this far below their budgets are zeros, with what float64 has left of its own."""
_SQUARABLE = 2.0**100
"""Between this and its inverse, the squares of the largest sizes stay within float64."""
_ALL = slice(None)
_UNDERFLOW = 8 * DTYPES["float32"].smallest_normal


class Pooled:
    """For each element of rows of this width: the root mean square of its row or of its column,
    whichever is less. In a single row, that is at most twice the median of those above 0.
    """

    def __init__(self, sizes: Array, width: int) -> None:
        grid = sizes.reshape(-1, width)
        self._rows, self._columns = np.zeros(len(grid)), np.zeros(width)
        if (peak := sizes.max(initial=0)) == 0:
            return
        unit = 1 if 1 / _SQUARABLE < peak < _SQUARABLE else peak
        grid = grid if unit == 1 else grid / unit
        rows = np.sqrt(np.einsum("ij,ij->i", grid, grid) / width)
        if 1 in grid.shape:
            overall = np.linalg.norm(rows) / len(rows) ** 0.5 * unit
            self._rows[:] = self._columns[:] = min(overall, 2 * np.median(sizes[sizes > 0]))
        else:
            columns = np.sqrt(np.einsum("ij,ij->j", grid, grid) / len(grid))
            self._rows, self._columns = rows * unit, columns * unit

    def __getitem__(self, at: Array) -> Array:
        rows, columns = np.divmod(at, len(self._columns))
        return np.asarray(np.minimum(self._rows[rows], self._columns[columns]))

    def everywhere(self) -> Array:
        return np.asarray(np.minimum(self._rows[:, None], self._columns)).ravel()


def row_length(shape: Shape) -> int:
    return next((size for size in reversed(shape) if size > 1), 1)


def coarsest(case: Case, name: str) -> DType:
    """Of the dtypes of floats that the case reads, and that this output has."""
    names = case.outputs[name].dtype, *(tensor.dtype for tensor in case.inputs.values())
    floats = [DTYPES[own] for own in names if DTYPES[own].has_gradient]
    return min(floats, key=lambda dtype: dtype.precision, default=DTYPES["float32"])


def _largest_ordinary(tensor: Tensor) -> float:
    if tensor.magnitude < -MASKING:
        return tensor.magnitude
    values = portable(tensor.array)
    return float(np.abs(values).max(initial=0, where=(values > MASKING) & (values < np.inf)))


@dataclass(frozen=True, eq=False)
class Scale:
    """Of a stretch of an output, flattened."""

    case: Case
    name: str
    exact: Array
    ulp: Array
    width: int
    """The length of its rows."""

    @property
    def of_gradient(self) -> bool:
        return self.name.startswith("grad_")

    @cached_property
    def _own(self) -> Array:
        size = np.abs(self.exact, dtype=float)
        return size if size.max() < np.inf else np.where(size < np.inf, size, 0)

    @property
    def ordinary(self) -> Array:
        """Where the value is finite, and no mask's."""
        return np.asarray((self.exact > MASKING) & (self.exact < np.inf))

    @cached_property
    def _sizes(self) -> Array:
        return self._own if self.exact.min() > MASKING else np.where(self.ordinary, self._own, 0)

    @cached_property
    def _large(self) -> float:
        """The size that only a hundredth of those that are not 0 exceed."""
        some = self._sizes[:: self._sizes.size // _ENOUGH | 1]
        sizes = some[some > 0] if some.all() else self._sizes[self._sizes > 0]
        position = (sizes.size - 1) * 99 // 100
        return float(np.partition(sizes, position)[position]) if sizes.size else 0

    @cached_property
    def _around(self) -> Pooled:
        return Pooled(np.minimum(self._sizes, self._large), self.width)

    @cached_property
    def nearby(self) -> Array:
        """An element's own size, or that of its neighbours if they are larger."""
        return np.asarray(np.maximum(self._own, self._around.everywhere()))

    @cached_property
    def _of_inputs(self) -> float:
        """The size of the largest input, and for a gradient that times the upstream one's."""

        def largest(names: Iterable[str]) -> float:
            tensors = (self.case.tensors[name] for name in names)
            return max(
                (_largest_ordinary(t) for t in tensors if DTYPES[t.dtype].floating), default=1
            )

        seeds = self.case.cotangents.values()
        forward = largest(name for name in self.case.inputs if name not in seeds)
        return max(forward, 1) * largest(seeds) if self.of_gradient else forward

    @cached_property
    def slight(self) -> float:
        """A few roundoffs of the inputs' size. Where a result is far smaller than that, another
        form of the same formula may cancel although the reference's does not.
        """
        if not DTYPES[self.case.outputs[self.name].dtype].has_gradient:
            return 0
        own = coarsest(self.case, self.name)
        return _SLIGHT * (DTYPES["float32"] if own.narrow else own).unit * self._of_inputs

    @property
    def _sharp_share(self) -> float:
        return float(2 * coarsest(self.case, self.name).unit ** 0.5)

    @property
    def careless(self) -> float:
        """An error that a kernel with narrow sums may have where its terms cancel."""
        smooth = DTYPES[self.case.outputs[self.name].dtype].has_gradient
        return self._sharp_share * self._large / 2 if smooth else 0

    def wide(self, budget: Array, among: Array | slice = _ALL) -> Array:
        """Where a budget leaves less than half of the bits, or lets an integer differ."""
        if not DTYPES[self.case.outputs[self.name].dtype].has_gradient:
            return ~(budget[among] < self.ulp[among] / 2)
        wide = ~(budget[among] <= self._sharp_share * self._own[among])
        if (places := np.flatnonzero(wide)).size:
            at = places if isinstance(among, slice) else among[places]
            own, least = budget[at], self._least(at)
            sharp = own <= np.maximum(self._sharp_share * self._around[at], least)
            wide[places] = ~sharp & ~self._certain(own, at)
        return np.asarray(wide)

    def _negligible_share(self, dtype: DType) -> float:
        smooth = DTYPES[self.case.outputs[self.name].dtype].has_gradient
        return (_NARROW_ROUNDINGS if dtype.narrow else _WIDE_ROUNDINGS) * dtype.unit * smooth

    def negligible(self, dtype: DType) -> Array:
        """The errors that no sampled run could show to be too large, in this precision."""
        return self._negligible(dtype, self.nearby, _ALL)

    def _negligible(self, dtype: DType, sizes: Array, at: Array | slice) -> Array:
        share = self._negligible_share(dtype)
        return np.asarray(self.ulp[at] + share * sizes) if share else np.zeros(sizes.shape)

    def in_question(self, errors: Array, budget: Array) -> bool:
        """Whether errors that a wide budget allows could be a fault: one that no sharp budget would
        allow, or many that are more than negligible.
        """
        if errors.max() <= self.slight:
            return False
        # An element's neighbours only add to what is negligible, and cost more to look at.
        dtype = coarsest(self.case, self.name)
        share = self._negligible_share(dtype)
        at = np.flatnonzero(~(errors <= share * self._own))
        at = at[
            ~(errors[at] <= np.maximum(self._negligible(dtype, self._own[at], at), self.slight))
        ]
        if not (at := at[self.wide(budget, at)]).size:
            return False
        at = at[~(errors[at] <= self._negligible(dtype, self._around[at], at))]
        return bool(at.size > _MANY * errors.size or self.wide(errors, at).any())

    def _least(self, at: Array | slice) -> Array:
        """No budget is sharper than its dtype. One at the underflow threshold proves a lot too."""
        dtype = DTYPES[self.case.outputs[self.name].dtype]
        if not dtype.floating:
            return np.zeros(())
        floor = 8 * dtype.smallest_normal if dtype.name == "float64" else _UNDERFLOW
        return np.asarray(np.maximum(2 * self.ulp[at], floor))

    def _certain(self, budget: Array, at: Array | slice) -> Array:
        """An infinity or a NaN that the result must be."""
        return np.asarray(~np.isfinite(self.exact[at]) & (budget < np.inf))

    def unjudged(self, doubt: Array) -> Array:
        """Where a doubt is not well below the output's scale. One of NaN does not count."""
        large = self._large
        if not (beyond := doubt > large / 2).any():
            return np.asarray(beyond)
        if large <= _NOISE * np.min(doubt, where=beyond, initial=np.inf):
            # The output is zero, so only the inputs can say what a small error is.
            large = max(large, self._of_inputs)
        limit = np.maximum(np.maximum(self._own, large) / 2, self._least(_ALL))
        return np.asarray((doubt > limit) & ~self._certain(doubt, _ALL))

    def settled(self, doubt: Array, errors: Array) -> Array:
        """For a single op, which is never sampled: a result that is all but exact leaves no doubt.

        That holds for a pixel at the edge of two, but not where the whole output is only rounding.
        """
        if 0 < self._own.max() < np.fmin.reduce(doubt):
            return doubt
        close = errors <= self.negligible(DTYPES[self.case.outputs[self.name].dtype])
        return np.where(close & (doubt == doubt), 0, doubt)
