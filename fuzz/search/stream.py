"""The cases of a run: a function of the seed and a config's number, whoever draws it."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import VALUE_WEIGHTS, cases, with_values

VALUE_SETS = 4
"""New values on a known config cost a compiler nothing, and cost no Hypothesis draw."""
_REPEATED_SHARE = 0.04
_REPEATS = 3
_BUFFER = 2048


class Stream:
    def __init__(self, seed: int, ops: Sequence[str] | None, dtypes: Sequence[str] | None) -> None:
        from hypothesis import given, settings  # Slow to import, and replaying needs none of it.

        self._seed = seed
        self._drawn: list[Case] = []

        # Under @given, most examples are near-copies of the last. Random bytes are independent.
        @settings(database=None, deadline=None)
        @given(cases(ops, dtypes))
        def keep(case: Case) -> None:
            self._drawn.append(case)

        self._draw = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def config(self, number: int, count: int = VALUE_SETS) -> list[Case]:
        """One config with its first `count` sets of values."""
        rng = random.Random(f"{self._seed}/{number}")
        while not self._drawn:
            self._draw(rng.randbytes(_BUFFER))
        case, result = self._drawn.pop(), []
        for position in range(count):
            if position:
                (name,) = rng.choices(list(VALUE_WEIGHTS), list(VALUE_WEIGHTS.values()))
                case = with_values(case, name, rng.getrandbits(32))
            result.append(
                replace(case, repeats=_REPEATS) if rng.random() < _REPEATED_SHARE else case
            )
        return result
