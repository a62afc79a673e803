"""The cases of a run: a function of the seed and a config's number, whoever draws it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices, Source, strategy_for
from ulpfuzz.strategies.draw import (
    CHAIN,
    LONG,
    LONGEST,
    VALUE_WEIGHTS,
    cell_weights,
    draw_case,
    select,
    with_values,
)
from ulpfuzz.strategies.ops import OPS

from . import edits

VALUE_SETS = 4
"""New values on a known config cost a compiler nothing, and cost no Hypothesis draw."""
_REPEATED_SHARE = 0.02
_REPEATS = 3
_DISTRIBUTIONS, _CUMULATIVE = (
    list(VALUE_WEIGHTS),
    list(itertools.accumulate(VALUE_WEIGHTS.values())),
)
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


Cell = tuple[str, str]
"""An op, or all chains, and a dtype."""


Build = Callable[[Source], Case]


def _sampler() -> Callable[[Random, Build], Case]:
    from hypothesis import given, settings  # Slow to import, and replaying needs none of it.

    builds: list[Build] = []
    drawn: list[Case] = []

    # Under @given, most examples are near-copies of the last. Random bytes are independent.
    @settings(database=None, deadline=None)
    @given(strategy_for(lambda source: builds[0](source)))
    def keep(case: Case) -> None:
        drawn.append(case)

    def sample(rng: Random, build: Build) -> Case:
        builds[:] = [build]
        while not drawn:
            keep.hypothesis.fuzz_one_input(rng.randbytes(_BUFFER))  # type: ignore[attr-defined]
        return drawn.pop()

    return sample


class Stream:
    def __init__(self, seed: int, ops: Sequence[str] | None, dtypes: Sequence[str] | None) -> None:
        self._seed, self._menu, self._sample = seed, select(ops, dtypes), _sampler()
        weights = cell_weights(self._menu)
        self.cells, self._cumulative = list(weights), list(itertools.accumulate(weights.values()))
        self.deck = [
            (op, dtype)
            for op, own in self._menu.items()
            if op in OPS and OPS[op].accumulates
            for dtype in own * -(-OPS[op].weight // _WEIGHT_PER_CARD)
        ]
        """Long cases cost too much to leave to chance, so each op and dtype takes its turn."""
        Random(seed).shuffle(self.deck)

    def random(self, purpose: str, number: int) -> Random:
        return Random(f"{self._seed}/{purpose}/{number}")

    def dtypes(self, case: Case) -> list[str]:
        """Those in which the run takes the case's op."""
        return self._menu.get(CHAIN if case.spec.steps else case.op, [])

    def cell(self, rng: Random) -> Cell:
        return rng.choices(self.cells, cum_weights=self._cumulative)[0]

    def draw(self, rng: Random, cell: Cell) -> Case:
        return self._sample(
            rng, lambda source: draw_case(Choices(source, LONGEST), *cell, self._menu[cell[0]])
        )

    def revalued(self, case: Case, rng: Random) -> Case:
        (name,) = rng.choices(_DISTRIBUTIONS, cum_weights=_CUMULATIVE)
        return with_values(case, name, rng.getrandbits(32))

    def value_sets(self, case: Case, number: int, count: int) -> list[Case]:
        """The case, and then its config on other values."""
        rng, result = self.random("values", number), []
        for position in range(count):
            own = self.revalued(case, rng) if position else case
            result.append(replace(own, repeats=_REPEATS) if rng.random() < _REPEATED_SHARE else own)
        return result

    def config(self, number: int, count: int = VALUE_SETS) -> list[Case]:
        """One config with its first `count` sets of values."""
        rng = self.random("config", number)
        return self.value_sets(self.draw(rng, self.cell(rng)), number, count)

    def long(self, number: int) -> list[Case]:
        """A config for the next card of the deck, in which an output has very many terms."""
        rng, (op, dtype) = self.random("long", number), self.deck[number % len(self.deck)]
        for _ in range(_LONG_TRIES):
            case = self._sample(
                rng, lambda source: draw_case(Choices(source, LONGEST, LONG), op, dtype, [dtype])
            )
            dense = not any(tensor.storage.sparse for tensor in case.inputs.values())
            if dense and edits.extents(case)[0] >= LONG and 0 < case.work <= 8 * LONG:
                return [
                    with_values(case, name, rng.getrandbits(32), plant)
                    for name, plant in _LONG_VALUES
                ]
        return []
