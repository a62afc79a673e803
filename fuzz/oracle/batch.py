"""One evaluation of the reference for several sets of values in a batch.

Its budgets are never wider than those of a case alone, and it can only show that a result passes.
Whatever it does not clear is judged by itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ulpfuzz.arithmetic.bounded import BLOCK, Bounded
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.traits import KEEPS_TAILS, STACKED
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, portable
from ulpfuzz.strategies.stacking import Stack, may_stack, stacked

from .expected import arithmetic_for, evaluate
from .target import Target

_MOST_ELEMENTS = BLOCK // 2
"""Of a stack. A larger one spends its time on arithmetic, and leaves the processor's cache."""


class Batch:
    """Cases that differ only in their values."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def _groups(self) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Sums of whole numbers are held to be exact, and one NaN can leave a whole output
        undefined. So sets that differ in those respects are stacked apart.
        """
        first, count = self._cases[0], len(self._cases)
        most = _MOST_ELEMENTS // max(first.size, first.work // 16, 1)
        if count < 2 or most < 2 or not may_stack(first):
            return
        read = [case.read for case in self._cases]
        rows = {k: np.array([own[k].array for own in read]).reshape(count, -1) for k in read[0]}
        sorts = []
        for values in map(portable, rows.values()):
            whole = ~(np.abs(values - np.rint(values)) > 0)
            sorts += [np.isfinite(values).all(1).tolist(), whole.all(1).tolist()]
        groups: defaultdict[tuple[bool, ...], list[int]] = defaultdict(list)
        for position, sort in enumerate(zip(*sorts, strict=True)):
            groups[sort].append(position)
        for own in groups.values():
            for positions in (own[start : start + most] for start in range(0, len(own), most)):
                if len(positions) > 1:
                    yield positions, {name: values[positions] for name, values in rows.items()}

    @cached_property
    def _targets(self) -> dict[int, dict[str, Target]]:
        found: defaultdict[int, dict[str, Target]] = defaultdict(dict)
        for positions, rows in self._groups():
            if stack := stacked(self._cases[0], rows):
                for name, row, target in _targets_of(stack):
                    found[positions[row]][name] = target
        return found

    def target(self, position: int, name: str) -> Target | None:
        """For a backend without traits. The caller silences NumPy's warnings."""
        return self._targets.get(position, {}).get(name)


def _targets_of(stack: Stack) -> Iterator[tuple[str, int, Target]]:
    case = stack.case
    expected = evaluate(case, arithmetic := arithmetic_for(case, {STACKED}))
    assert isinstance(arithmetic, Rounding)
    if arithmetic.has_tails:  # Its narrower radius also rules out the advisory.
        expected = evaluate(case, arithmetic_for(case, {STACKED, KEEPS_TAILS}))
    for name, output in expected.items():
        dtype = DTYPES[case.outputs[name].dtype]
        if isinstance(output, Bounded) and dtype.has_gradient and output.value.size:
            radius = np.broadcast_to(output.radius, output.shape)
            exact, radius = stack.rows(name, output.value), stack.rows(name, radius)
            for row, target in enumerate(Target.of_rows(exact, radius, dtype)):
                if target:
                    yield name, row, target
