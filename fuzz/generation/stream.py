"""The cases of a run: a function of the seed and a config's number, whoever draws it."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices, Source, strategy_for
from ulpfuzz.strategies.draw import (
    CHAIN,
    LONGEST,
    VALUE_WEIGHTS,
    cell_weights,
    draw_case,
    dressed,
    dressed_anew,
    select,
    with_values,
    without_bytes,
)
from ulpfuzz.strategies.dtypes import USUAL
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops import OPS

VALUE_SETS = 4
"""New values on a known config cost a compiler nothing, and cost no Hypothesis draw."""
_REPEATED_SHARE = 0.02
_DETERMINISTIC_SHARE = 0.005
"""Only in that mode does a GPU promise to repeat its bits."""
_REPEATS = 3
_DISTRIBUTIONS, _CUMULATIVE = (
    list(VALUE_WEIGHTS),
    list(itertools.accumulate(VALUE_WEIGHTS.values())),
)
_BUFFER = 2048
"""Random bytes for each case."""
_MOST_VARIED = 1 << 17
"""Beside the work of a larger config, a draw costs nothing."""

Cell = tuple[str, str]
"""An op, or all graphs, and a dtype."""


Build = Callable[[Source], list[Case]]


def _sampler() -> Callable[[Random, Build, int], list[Case]]:
    from hypothesis import given, settings  # Slow to import, and replaying needs none of it.

    builds: list[Build] = []
    drawn: list[list[Case]] = []

    # Under @given, most examples are near-copies of the last. Random bytes are independent.
    @settings(database=None, deadline=None)
    @given(strategy_for(lambda source: builds[0](source)))
    def keep(cases: list[Case]) -> None:
        drawn.append(cases)

    def sample(rng: Random, build: Build, size: int) -> list[Case]:
        builds[:] = [build]
        while not drawn:
            keep.hypothesis.fuzz_one_input(rng.randbytes(size))  # type: ignore[attr-defined]
        return drawn.pop()

    return sample


class Stream:
    def __init__(
        self,
        seed: int,
        ops: Sequence[str] | None,
        dtypes: Sequence[str] | None,
        empty: bool = False,
        bytes_unasked: bool = False,
        first_seed: int | None = None,
        largest: float = math.inf,
    ) -> None:
        """An `empty` one has no ops, for a run that has only users' kernels to draw for.

        Unless `dtypes` are given, it has the 8-bit ones only with `bytes_unasked`. No case that
        the run explores may have more than `largest` input elements.
        """
        self._seed, self._sample, self.largest = str(seed), _sampler(), largest
        self._first_seed = seed if first_seed is None else first_seed
        self._menu = {} if empty else select(ops, dtypes)
        if not (dtypes or bytes_unasked):
            self._menu = without_bytes(self._menu, bool(ops))
        weights = self._weights = cell_weights(self._menu)
        self.cells, self._cumulative = list(weights), list(itertools.accumulate(weights.values()))
        self._cells_of = {op: [(op, dtype) for dtype in own] for op, own in self._menu.items()}

    def branch(self, name: str) -> "Stream":
        """One that draws other cases of the same ops."""
        other = copy.copy(self)
        other._seed = f"{self._seed}/{name}"
        return other

    @property
    def usual_cells(self) -> list[Cell]:
        """Without the 8-bit dtypes of an op that has others."""
        usual = {op for op, dtype in self.cells if dtype in USUAL}
        return [(op, dtype) for op, dtype in self.cells if dtype in USUAL or op not in usual]

    def random(self, purpose: str, number: int) -> Random:
        return Random(f"{self._seed}/{purpose}/{number}")

    def order(self, purpose: str) -> Random:
        """For the order of a round, which stays the same in a run that goes on from another."""
        return Random(f"{self._first_seed}/{purpose}/0")

    def dtypes(self, case: Case) -> list[str]:
        """Those in which the run takes the case's op."""
        return self._menu.get(CHAIN if case.spec.graph else case.op, [])

    def cell(self, rng: Random, among: Sequence[Cell] = ()) -> Cell:
        if among:
            return rng.choices(among, [self._weights[cell] for cell in among])[0]
        return rng.choices(self.cells, cum_weights=self._cumulative)[0]

    def draw(
        self, rng: Random, cell: Cell, size_class: int | None = None, aim: Aim | None = None
    ) -> Case:
        def build(choices: Choices) -> list[Case]:
            return [draw_case(choices, *cell, self._menu[cell[0]], aim=aim)]

        return self._example(rng, build, 1, size_class)[0]

    def several(
        self, rng: Random, cell: Cell, count: int, sizes: range, size_class: int | None = None
    ) -> list[Case]:
        """Those of so many configs of a single op whose count of input elements is among `sizes`.

        They are one example, since Hypothesis takes as long to start one as to draw a case.
        """
        op, dtype = OPS[cell[0]], cell[1]

        def build(choices: Choices) -> list[Case]:
            configs = (op.draw(choices, dtype) for _ in range(count))
            fitting = (own for own in configs if sum(map(math.prod, own.shapes.values())) in sizes)
            return [dressed(choices, op, own, dtype, self._menu[op.name]) for own in fitting]

        return self._example(rng, build, count, size_class)

    def _example(
        self,
        rng: Random,
        build: Callable[[Choices], list[Case]],
        count: int,
        size_class: int | None,
    ) -> list[Case]:
        longest = int(min(LONGEST, self.largest))
        return self._sample(
            rng, lambda source: build(Choices(source, longest, size_class)), _BUFFER * count
        )

    def variants(
        self, rng: Random, cell: Cell, among: Sequence[Cell] = (), aim: Aim | None = None
    ) -> Iterator[Case]:
        """A drawn config, and then its shapes and parameters in another dtype, layout and storage.

        The second costs no Hypothesis draw.
        """
        yield (case := self.draw(rng, cell, aim=aim))
        if cell[0] != CHAIN and case.work <= _MOST_VARIED:
            cells = [own for own in among or self._cells_of[case.op] if own[0] == case.op]
            choices, (_, dtype) = Choices(rng.randint, LONGEST), self.cell(rng, cells)
            with suppress(CaseError):
                yield dressed_anew(choices, case, dtype, self._menu[case.op], aim)

    def revalued(self, case: Case, rng: Random) -> Case:
        (name,) = rng.choices(_DISTRIBUTIONS, cum_weights=_CUMULATIVE)
        return with_values(case, name, rng.getrandbits(32))

    def value_sets(self, case: Case, rng: Random, count: int) -> list[Case]:
        """The case, and then its config on other values."""
        result = []
        if rng.random() < _DETERMINISTIC_SHARE:
            case = replace(case, deterministic=True, repeats=_REPEATS)
        for position in range(count):
            own = self.revalued(case, rng) if position else case
            if rng.random() < _REPEATED_SHARE:
                own = replace(own, repeats=_REPEATS)
            result.append(own)
        return result

    def config(self, number: int, count: int = VALUE_SETS) -> list[Case]:
        """One config with its first `count` sets of values."""
        rng = self.random("config", number)
        return self.value_sets(self.draw(rng, self.cell(rng)), self.random("values", number), count)
