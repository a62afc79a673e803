"""Learning the constraints that nobody declared, from the draws that were refused.

A draw has features, such as "D is odd". One that has been refused several times and never accepted
is barred. It may have been in bad company, so now and then one is let through again.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import permutations
from random import Random

Feature = tuple[object, ...]

_STRIKES = 3
_PARDONS = 0.5
"""Divided by its refusals, the chance that the least refused of the barred features is allowed."""
_STEPS = (2, 4, 8, 16, 32, 64, 128)


def size_features(sizes: Mapping[str, int], example: Mapping[str, int]) -> set[Feature]:
    """Only what the example does not have: that is known to be accepted."""

    def features(own: Mapping[str, int]) -> set[Feature]:
        found: set[Feature] = set()
        for name, size in own.items():
            found |= {("no multiple", name, step) for step in _STEPS if size % step}
            found |= {("below", name, 2**n) for n in range(1, 8) if size < 2**n}
            found |= {("above", name, 2**n) for n in range(4, 14) if size > 2**n}
            found |= {("no power of two", name)} if size.bit_count() != 1 else set()
            found |= {("changed", name)} if size != example[name] else set()
        for (a, first), (b, second) in permutations(own.items(), 2):
            found |= {("longer", a, b)} if first > second else set()
            found |= {("does not divide", a, b)} if second % max(first, 1) else set()
        return found

    return features(sizes) - features(example)


class Refusals:
    def __init__(self) -> None:
        self._accepted: set[Feature] = set()
        self._refused: Counter[Feature] = Counter()
        self._barred: set[Feature] = set()

    def record(self, features: Collection[Feature], refused: bool) -> None:
        if refused:
            suspects = set(features) - self._accepted
            self._refused.update(suspects & self._barred or suspects)
        else:
            self._accepted.update(features)
        struck = {feature for feature, count in self._refused.items() if count >= _STRIKES}
        self._barred = struck - self._accepted

    def pardoned(self, rng: Random) -> Feature | None:
        if not self._barred:
            return None
        barred = sorted(self._barred, key=repr)
        (feature,) = rng.choices(barred, [self._refused[own] ** -2 for own in barred])
        return feature if rng.random() < _STRIKES * _PARDONS / self._refused[feature] else None

    def allow(self, features: set[Feature], pardoned: Feature | None) -> bool:
        return features & self._barred <= {pardoned}

    def step(self, name: str, pardoned: Feature | None) -> int:
        """What a size must be a multiple of."""
        barred = self._barred - {pardoned}
        return max((step for step in _STEPS if ("no multiple", name, step) in barred), default=1)
