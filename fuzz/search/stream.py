"""The cases of a run: a function of the seed and a config's number, whoever draws it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import LONG, VALUE_WEIGHTS, cases, long_cases, select, with_values
from ulpfuzz.strategies.ops import OPS

from . import edits

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

VALUE_SETS = 4
"""New values on a known config cost a compiler nothing, and cost no Hypothesis draw."""
_REPEATED_SHARE = 0.04
_REPEATS = 3
_BUFFER = 2048
_LONG_TRIES = 30
_LONG_VALUES = (
    ("constant", None),
    ("offset", None),
    ("normal", "nan"),
    ("normal", "-inf"),
    ("positive", "nan"),
)
"""What long sums get wrong: drift, cancellation, and a special value lost between lanes."""
_WEIGHT_PER_CARD = 4


def _sampler(strategy: "SearchStrategy[Case]") -> Callable[[random.Random], Case]:
    from hypothesis import given, settings  # Slow to import, and replaying needs none of it.

    drawn: list[Case] = []

    # Under @given, most examples are near-copies of the last. Random bytes are independent.
    @settings(database=None, deadline=None)
    @given(strategy)
    def keep(case: Case) -> None:
        drawn.append(case)

    def sample(rng: random.Random) -> Case:
        while not drawn:
            keep.hypothesis.fuzz_one_input(rng.randbytes(_BUFFER))  # type: ignore[attr-defined]
        return drawn.pop()

    return sample


class Stream:
    def __init__(self, seed: int, ops: Sequence[str] | None, dtypes: Sequence[str] | None) -> None:
        self._seed, self._sample = seed, _sampler(cases(ops, dtypes))
        self.deck = [
            (op, dtype)
            for op, own in select(ops, dtypes).items()
            if op in OPS and OPS[op].accumulates
            for dtype in own * -(-OPS[op].weight // _WEIGHT_PER_CARD)
        ]
        """Long cases cost too much to leave to chance, so each op and dtype takes its turn."""
        random.Random(seed).shuffle(self.deck)

    def config(self, number: int, count: int = VALUE_SETS) -> list[Case]:
        """One config with its first `count` sets of values."""
        rng = random.Random(f"{self._seed}/{number}")
        case, result = self._sample(rng), []
        for position in range(count):
            if position:
                (name,) = rng.choices(list(VALUE_WEIGHTS), list(VALUE_WEIGHTS.values()))
                case = with_values(case, name, rng.getrandbits(32))
            result.append(
                replace(case, repeats=_REPEATS) if rng.random() < _REPEATED_SHARE else case
            )
        return result

    def long(self, number: int) -> list[Case]:
        """A config for the next card of the deck, in which an output has very many terms."""
        rng = random.Random(f"{self._seed}/long/{number}")
        sample = _sampler(long_cases(*self.deck[number % len(self.deck)]))
        for _ in range(_LONG_TRIES):
            case = sample(rng)
            dense = not any(tensor.storage.sparse for tensor in case.inputs.values())
            if dense and edits.extents(case)[0] >= LONG and 0 < case.work <= 8 * LONG:
                return [
                    with_values(case, name, rng.getrandbits(32), plant)
                    for name, plant in _LONG_VALUES
                ]
        return []
