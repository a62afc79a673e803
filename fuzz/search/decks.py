"""What is too rare or too costly to leave to chance, so that each op and dtype takes its turn."""

import itertools
from collections.abc import Callable
from random import Random

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import LONG, with_values
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops import OPS

from . import edits
from .stream import Cell, Stream

_TRIES = 30
_WEIGHT_PER_CARD = 5
_LONG_VALUES = (("constant", None), ("offset", None), ("normal", "nan"))
"""What long sums get wrong: drift, cancellation, and a special value lost between lanes."""
_SMALL, _MOST_WORK = range(6, 400), 8000
_BACKGROUNDS = (("normal", 1.0), ("positive", 256.0), ("positive", -256.0))
_VALUE_CLASSES: tuple[tuple[str, float | None, str | None, str | None], ...] = (
    *((name, None, None, None) for name in ("integers", "offset", "offset", "wide", "wide")),
    *(("extreme", scale, None, None) for scale in (1.0, 1.0, 2.0**-6)),
    *(("normal", scale, None, None) for scale in (2.0**-12, 0.25, 4.0, 32.0)),
    *(
        (*background, special, place)
        for background, special, place in itertools.product(
            _BACKGROUNDS, ("nan", "inf", "-inf"), ("first", "scattered")
        )
    ),
    *(("normal", None, special, "last") for special in ("nan", "max", "-max", "-0", "subnormal")),
)
"""The arguments of `with_values`: a distribution and its scale, a special value and its place."""


class _Deck:
    def __init__(self, stream: Stream, cards: list[Cell]) -> None:
        self._stream, self.cards = stream, cards
        stream.random(type(self).__name__, 0).shuffle(cards)

    def _config(
        self, number: int, fits: Callable[[Case], bool], size_class: int | None
    ) -> tuple[Case | None, Random]:
        rng = self._stream.random(f"{type(self).__name__} card", number)
        cell = self.cards[number % len(self.cards)]
        drawn = (self._stream.draw(rng, cell, size_class) for _ in range(_TRIES))
        dense = (c for c in drawn if not any(t.storage.sparse for t in c.inputs.values()))
        return next(filter(fits, dense), None), rng


class LongDeck(_Deck):
    """Configs in which an output has more terms than float16 can count."""

    def __init__(self, stream: Stream) -> None:
        long = [(op, dtype) for op, dtype in stream.cells if op in OPS and OPS[op].accumulates]
        super().__init__(
            stream, [c for c in long for _ in range(-(-OPS[c[0]].weight // _WEIGHT_PER_CARD))]
        )
        # Length hurts the wide and the exact dtypes least, and their references cost most.
        self.cards.sort(key=lambda cell: not 0 < DTYPES[cell[1]].max_exponent < 1023)

    def deal(self, number: int) -> list[Case]:
        def fits(case: Case) -> bool:
            return edits.extents(case)[0] >= LONG and 0 < case.work <= 6 * LONG

        case, rng = self._config(number, fits, LONG)
        return (
            [
                with_values(case, name, rng.getrandbits(32), special=special)
                for name, special in _LONG_VALUES
            ]
            if case
            else []
        )


class ValueDeck(_Deck):
    """One small config on every class of values."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream, [cell for cell in stream.cells if cell[0] in OPS])

    def deal(self, number: int) -> list[Case]:
        def fits(case: Case) -> bool:
            combines = edits.extents(case)[0] > 1 or not case.spec.accumulates
            return case.size in _SMALL and case.work < _MOST_WORK and combines

        case, rng = self._config(number, fits, None)
        return (
            [
                with_values(case, name, rng.getrandbits(32), scale, special, place)
                for name, scale, special, place in _VALUE_CLASSES
            ]
            if case
            else []
        )
