"""Sorting. A NaN counts as the largest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice
from ulpfuzz.arithmetic.dual import not_smooth
from ulpfuzz.arithmetic.steps import undefined_where
from ulpfuzz.strategies.dtypes import Array

from .selection import added_at, positions_along, read_at

Outputs = dict[str, Bounded | Choice]


def _order(values: Array, dim: int, descending: bool) -> Array:
    """Equal elements stay in their order."""
    if not descending:
        return np.argsort(values, dim, kind="stable")
    backwards = np.argsort(np.flip(values, dim), dim, kind="stable")
    return np.asarray(values.shape[dim] - 1 - np.flip(backwards, dim))


def _alike(a: Array, b: Array, slack: Array) -> Array:
    close = np.abs(a - b) <= 2 * slack if slack is not EXACT else False
    return np.asarray((a == b) | ((a != a) & (b != b)) | close)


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

    @cached_property
    def tied(self) -> Array:
        """The elements that could change places with one of those that are kept."""
        order = _order(self.input.value, self.dim, self.descending)
        values = np.moveaxis(self.at(order), self.dim, 0)
        slack = self.slack if self.slack is EXACT else np.moveaxis(self.slack, self.dim, 0)
        ranked, kept = np.zeros(values.shape, bool), values[: self.count]
        neighbours = _alike(kept[:-1], kept[1:], slack)
        ranked[: len(neighbours)] |= neighbours
        ranked[1 : self.count] |= neighbours
        if 0 < self.count < len(values):
            ranked[self.count :] = _alike(values[self.count :], kept[-1:], slack)
            ranked[self.count - 1] |= ranked[self.count]
        tied = np.zeros(order.shape, bool)
        np.put_along_axis(tied, order, np.moveaxis(ranked, 0, self.dim), self.dim)
        return tied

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
            right = _alike(self.at(given), self.at(usual), self.slack) & (
                not stable or self.slack > 0
            )
            repeats = (np.diff(np.sort(given, self.dim), axis=self.dim) == 0).any(
                self.dim, keepdims=True
            )
            return self.input.exactly(np.where(right & ~repeats, given, usual))

        best, usual = values(self.at(self.indices)), self.input.exactly(self.indices)
        free = not in_order and self.count > 1

        def any_values() -> Bounded:
            if self.input.arithmetic.over:
                kept = read_at(
                    self.input, positions_along(self.input.shape, self.indices, self.dim)
                )
                return not_smooth(
                    np.take_along_axis(self.tied, self.indices, self.dim) | free, kept
                )
            return best.widened(np.ptp(best.value, self.dim, keepdims=True)) if free else best

        def any_indices() -> Bounded:
            tied = np.take_along_axis(self.tied, self.indices, self.dim)
            return undefined_where((tied & (not stable or self.slack > 0)) | free, usual)

        return {
            "output": Choice(best, values, any_values),
            "indices": Choice(usual, indices, any_indices),
        }

    def gradient(self, grad: Bounded, in_order: bool = True) -> Bounded:
        """At a tie, and where the order is free, an element may get any of its row's gradient."""
        shape, at = self.input.shape, positions_along(self.input.shape, self.indices, self.dim)
        placed, unsure = added_at(shape, at, grad), self.tied.copy()
        unsure.flat[at.ravel()] |= not in_order and self.count > 1
        reach = (np.abs(grad.value) + grad.radius).sum(self.dim, keepdims=True)
        return placed.widened(np.where(unsure, reach + np.abs(placed.value), 0))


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
