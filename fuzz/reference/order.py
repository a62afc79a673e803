"""Sorting. A NaN counts as the largest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice
from ulpfuzz.arithmetic.steps import undefined_where
from ulpfuzz.strategies.dtypes import Array

from .selection import added_at, positions_along

Outputs = dict[str, Bounded | Choice]


def _order(values: Array, dim: int, descending: bool) -> Array:
    """Equal elements stay in their order."""
    if not descending:
        return np.argsort(values, dim, kind="stable")
    backwards = np.argsort(np.flip(values, dim), dim, kind="stable")
    return np.asarray(values.shape[dim] - 1 - np.flip(backwards, dim))


@dataclass(frozen=True)
class _Sorting:
    input: Bounded
    dim: int
    descending: bool
    count: int

    @cached_property
    def indices(self) -> Array:
        return _order(self.input.value, self.dim, self.descending).take(range(self.count), self.dim)

    @cached_property
    def slack(self) -> Array:
        """No element moves further than any in its row may."""
        radius = self.input.radius
        return radius if radius is EXACT else radius.max(self.dim, keepdims=True, initial=0)

    def at(self, indices: Array) -> Array:
        return np.take_along_axis(self.input.value, indices, self.dim)

    def alike(self, a: Array, b: Array) -> Array:
        close = np.abs(a - b) <= 2 * self.slack if self.slack is not EXACT else False
        return np.asarray((a == b) | ((a != a) & (b != b)) | close)

    def _arranged_like(self, values: Array, in_order: bool) -> Array:
        """The right indices, in any order if that is free."""
        ranks = np.argsort(_order(values, self.dim, self.descending), self.dim)
        return self.indices if in_order else np.take_along_axis(self.indices, ranks, self.dim)

    def outputs(self, stable: bool, in_order: bool = True) -> Outputs:
        def values(actual: Array) -> Bounded:
            return self.input.exactly(self.at(self._arranged_like(actual, in_order))).widened(
                self.slack
            )

        def indices(actual: Array) -> Bounded:
            given = actual.astype(np.int64).clip(0, self.input.shape[self.dim] - 1)
            usual = self._arranged_like(self.at(given), in_order)
            right = self.alike(self.at(given), self.at(usual)) & (not stable or self.slack > 0)
            repeats = (np.diff(np.sort(given, self.dim), axis=self.dim) == 0).any(
                self.dim, keepdims=True
            )
            return self.input.exactly(np.where(right & ~repeats, given, usual))

        return {
            "output": Choice(values(self.at(self.indices)), values),
            "indices": Choice(self.input.exactly(self.indices), indices),
        }

    def gradient(self, grad: Bounded, in_order: bool = True) -> Bounded:
        """Undefined at a tie, where any subgradient is right, and where the order is free."""
        shape, order = self.input.shape, _order(self.input.value, self.dim, False)
        values, tied = self.at(order), np.zeros(shape, bool)
        for shift in (1, -1) if shape[self.dim] > 1 else ():
            tied.flat[
                positions_along(shape, order, self.dim)[
                    self.alike(values, np.roll(values, shift, self.dim))
                ]
            ] = True
        placed = added_at(shape, positions_along(shape, self.indices, self.dim), grad)
        free = np.zeros(shape, bool)
        free.flat[positions_along(shape, self.indices, self.dim).ravel()] = (
            not in_order and self.count > 1
        )
        return undefined_where(free | tied, placed)


def sort(input: Bounded, dim: int, descending: bool, stable: bool) -> Outputs:
    return _Sorting(input, dim, descending, input.shape[dim]).outputs(stable)


def sort_backward(
    grad: Bounded, input: Bounded, dim: int, descending: bool, stable: bool
) -> Bounded:
    return _Sorting(input, dim, descending, input.shape[dim]).gradient(grad)


def topk(input: Bounded, k: int, dim: int, largest: bool, sorted: bool) -> Outputs:
    return _Sorting(input, dim, largest, k).outputs(False, sorted)


def topk_backward(
    grad: Bounded, input: Bounded, k: int, dim: int, largest: bool, sorted: bool
) -> Bounded:
    return _Sorting(input, dim, largest, k).gradient(grad, sorted)
