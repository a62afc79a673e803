"""Learning which cases a library turns down, so that a timed run seldom sends it more of them."""

from collections import Counter

from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

_ENOUGH, _PROBED = 6, 8
"""After that many refusals of a sort of case, and no success, only one in so many is sent."""

_Sort = tuple[str, str, str, int]


def _sort(runner: Runner, case: Case) -> _Sort:
    """PyTorch hands a library its cases mostly by their op, dtype and size."""
    return runner.backend.name, case.op, case.dtype, case.work.bit_length() // 4


class Appetite:
    def __init__(self) -> None:
        self._refused: Counter[_Sort] = Counter()
        self._offered: Counter[_Sort] = Counter()
        self._taken: set[_Sort] = set()

    def note(self, runner: Runner, case: Case, taken: bool) -> None:
        if runner.backend.names_its_kernels and taken:
            self._taken.add(_sort(runner, case))
        elif runner.backend.names_its_kernels:
            self._refused[_sort(runner, case)] += 1

    def may_take(self, runner: Runner, case: Case) -> bool:
        own = _sort(runner, case)
        if own in self._taken or self._refused[own] < _ENOUGH:
            return True
        self._offered[own] += 1
        return self._offered[own] % _PROBED == 0
