"""The source of configs that lie inside what a library takes, and that choose among its kernels."""

from collections.abc import Iterator, Mapping, Sequence

from ulpfuzz.strategies.aim import Aim
from ulpfuzz.strategies.ops import OPS

from .batch import Batch
from .drawn import affordable
from .stream import Cell, Stream

_EXTRA_TURNS = 1
"""For an op whose sizes choose among many kernels."""
_TRIES = 24
_VALUE_SETS, _MOST_WORK = 4, 1 << 15
"""A library's faults depend on the geometry far more than on the values."""


class Aimed:
    def __init__(self, stream: Stream, aims: Mapping[str, Aim]) -> None:
        """`aims` are by backend."""
        self._stream, self._aims = stream, aims
        self._inside = {
            name: [
                (op, dtype) for op, dtype in stream.cells if op in aim.ops and dtype in aim.dtypes
            ]
            for name, aim in aims.items()
        }
        for cells in self._inside.values():
            cells += [(op, dtype) for op, dtype in cells if OPS[op].draw_aimed] * _EXTRA_TURNS
        self._turns = [name for name in aims if self._inside[name] for _ in range(aims[name].turns)]
        self.cells: Sequence[Cell] = [cell for cells in self._inside.values() for cell in cells]

    def batches(self, number: int) -> Iterator[Batch]:
        stream, rng = self._stream, self._stream.random("aimed", number)
        while True:
            backend = rng.choice(self._turns)
            cell = stream.cell(rng, self._inside[backend])
            aim = self._aims[backend]
            for _ in range(_TRIES):
                drawn = stream.variants(rng, cell, self._inside[backend], aim)
                if cases := list(filter(None, map(aim.fit, drawn))):
                    break
            for case in cases or [stream.draw(rng, cell, aim=aim)]:
                count = affordable(case, _VALUE_SETS, _MOST_WORK)
                yield Batch(stream.value_sets(case, rng, count), aimed_at=backend)
