"""The source of random configs: drawn afresh, or one step away from a case of the corpus."""

import itertools
from collections.abc import Iterator, Sequence

from ulpfuzz.strategies.case import Case

from .batch import Batch, Origin
from .mutation import mutated
from .stream import Cell, Stream

_MUTATED_SHARE = 0.2
_MOST_WORK = 1 << 13
"""For each set of values that a config gets."""
_EARLY_VALUE_SETS, _EARLY_TURNS = 4, 8
"""Until each op has had about so many turns, further values find about as much as new configs."""
_OF_TANGENTS = 8
"""Their reference takes about so many times as long."""


def affordable(case: Case, most: int, work: int) -> int:
    """How many sets of values, from 1 to `most`, a config gets for that much work."""
    cost = (case.size + case.work // 16) * (_OF_TANGENTS if case.tangents else 1)
    return max(min(most, work // max(cost, 1)), 1)


class Drawn:
    def __init__(self, stream: Stream, corpus: Sequence[Case] = (), value_sets: int = 2) -> None:
        self._stream, self._corpus, self._value_sets = stream, corpus, value_sets
        shuffled = stream.order("first round").sample(cells := stream.usual_cells, len(cells))
        # float32 is the dtype that a backend is likeliest to take.
        shuffled.sort(key=lambda cell: cell[1] == "float32")
        self.cells: Sequence[Cell] = list(dict(shuffled).items())
        """Each op once. They come first, so that even a short run meets every op."""

    def batches(self, number: int) -> Iterator[Batch]:
        return self.endless("drawn", number, self.cells[number : number + 1])

    def endless(self, purpose: str, number: int, first: Sequence[Cell] = ()) -> Iterator[Batch]:
        stream, rng = self._stream, self._stream.random(purpose, number)
        early = number < _EARLY_TURNS * len(self.cells)
        most = min(self._value_sets, _EARLY_VALUE_SETS) if early else self._value_sets
        for cell in itertools.chain(first, itertools.repeat(None)):
            case = None
            if self._corpus and not cell and rng.random() < _MUTATED_SHARE:
                case = mutated(rng.choice(self._corpus), stream, rng)
            origin = Origin.NEAR if case else Origin.DRAWN
            for own in [case] if case else stream.variants(rng, cell or stream.cell(rng)):
                count = affordable(own, most, most * _MOST_WORK)
                yield Batch(stream.value_sets(own, rng, count), origin)
