"""The few kinds of choice that every strategy is made from.

Each is one Hypothesis integer whose lowest value is the plainest choice, so that examples shrink.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

T = TypeVar("T")
Source = Callable[[int, int], int]
"""Draws an integer between two bounds, which it may equal."""

_VECTOR_WIDTHS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129)

# Out of 10,000 configs. A class costs about its length, so each takes a like share of the time.
_SIZE_CLASSES = {
    "tiny": 2735,
    "medium": 3500,
    "vector": 2800,
    256: 680,
    2048: 130,
    4096: 130,
    32768: 16,
    65504: 8,
    1 << 21: 1,
}


def strategy_for(build: Callable[[Source], T]) -> "SearchStrategy[T]":
    # Slow to import, and replaying needs none of it.
    from hypothesis.strategies import composite, integers

    between = lru_cache(4096)(integers)

    @composite
    def drawn_cases(draw: "DrawFn") -> T:
        return build(lambda low, high: draw(between(low, high)))

    return drawn_cases()


class Choices:
    def __init__(self, source: Source, longest: int, size_class: int | None = None) -> None:
        """With a `size_class`, one axis of every problem is at least that long."""
        self._source, self._longest, self._size_class = source, longest, size_class

    def integer(self, low: int, high: int) -> int:
        return low if low == high else self._source(low, high)

    def chance(self, percent: int) -> bool:
        return self.integer(0, 99) >= 100 - percent

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def weighted(self, weights: Mapping[T, int]) -> T:
        ticket = self.integer(0, sum(weights.values()) - 1)
        for option, weight in weights.items():
            ticket -= weight
            if ticket < 0:
                return option
        raise AssertionError("the ticket is below the total weight")

    def permutation(self, count: int) -> list[int]:
        rest = list(range(count))
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in range(count)]

    def axis(self, rank: int) -> int:
        """An axis of a tensor, counted from either end."""
        return self.spelling(self.integer(0, max(rank, 1) - 1), rank)

    def spelling(self, axis: int, rank: int) -> int:
        return axis - max(rank, 1) if self.chance(30) else axis

    def extents(self, count: int, may_be_empty: Sequence[int] = ()) -> list[int]:
        """Sizes for `count` axes, of one size class. Rarely, one of `may_be_empty` is 0."""
        if not count:
            return []
        size_class = self._size_class or self.weighted(_SIZE_CLASSES)
        sizes = [self.pick((1, 2, 3, 1, 2, 3, 4, 5)) for _ in range(count)]
        chosen, limit = {}, 400
        if size_class == "medium":
            # About this many elements, shared at random between the axes.
            total, shares = self.integer(256, 3072), [self.integer(1, 8) for _ in sizes]
            sizes = [min(round(total ** (s / sum(shares))), self._longest) for s in shares]
            limit = 4200
        elif size_class != "tiny":
            for _ in range(self.integer(1, 2)):
                chosen[self.integer(0, count - 1)] = min(self.pick(_VECTOR_WIDTHS), self._longest)
            limit = 4200
        if isinstance(size_class, int) and size_class < self._longest:
            length = size_class + self.pick((1, 0, 33, size_class // 2, size_class))
            chosen = {self.integer(0, count - 1): min(length, self._longest)}
            limit = length * (8 if size_class <= 4096 else 2)
        sizes = [chosen.get(axis, size) for axis, size in enumerate(sizes)]
        spare = [axis for axis in range(count) if axis not in chosen]
        while math.prod(sizes) > limit and any(sizes[axis] > 1 for axis in spare):
            sizes[max(spare, key=sizes.__getitem__)] -= 1
        if may_be_empty and self.chance(2):
            sizes[self.pick(may_be_empty)] = 0
        return sizes
