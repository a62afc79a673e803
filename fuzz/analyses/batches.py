"""Batch invariance: the smallest two batches in which a row has other bits."""

from dataclasses import dataclass

from ulpfuzz.checking.batches import Rows
from ulpfuzz.checking.outcome import same_bits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.runner import Runner

_EACH = range(1, 18)
_EDGES = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512)
_MOST_ELEMENTS, _MOST_WORK = 1 << 20, 1 << 25
"""A batch is grown beyond the case's own only so far."""


@dataclass(frozen=True)
class Invariance:
    largest: int
    """The largest batch that was run."""
    differing: tuple[int, int] | None = None
    case: Case | None = None
    """The larger of those two."""


def _sizes(rows: Rows) -> list[int]:
    case = rows.case
    growth = max(min(_MOST_ELEMENTS / case.size, _MOST_WORK / case.work), 1)
    sizes = {*_EDGES, *(() if rows.runner.backend.compiles else _EACH), rows.count}
    return sorted(size for size in sizes if size <= max(rows.count * growth, 2))


def invariance(runner: Runner, case: Case, route: str) -> Invariance | None:
    """Of the forward pass. None where the rows are no separate problems, or it does not run."""
    if (rows := Rows.of(runner, case, route)) is None:
        return None
    alike: dict[int, Array] = {}

    def differs_from(size: int) -> int | None:
        """The smallest batch so far whose rows are not the first of this one."""
        if (own := rows.result(size)) is None:
            return None
        found = next((n for n in sorted(alike) if not same_bits(alike[n], own[:n])), None)
        if found is None:
            alike[size] = own
        return found

    for size in _sizes(rows):
        if (few := differs_from(size)) is None:
            continue
        low = max(alike)
        while size - low > 1:
            middle = (low + size) // 2
            if (smaller := differs_from(middle)) is None:
                low = middle
            else:
                few, size = smaller, middle
        again = rows.result(few)
        steady = again is not None and same_bits(again, alike[few])
        separate = steady and rows.independent(few, size)
        return Invariance(size, (few, size), rows.first(size)) if separate else None
    return Invariance(max(alike)) if len(alike) > 1 else None
