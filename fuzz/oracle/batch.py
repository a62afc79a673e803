"""One evaluation of the reference for several sets of values in a batch.

Its budgets are never wider than those of a case alone, and it can only show that a result passes.
Whatever it does not clear is judged by itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
from .verdict import Comparison

Results = Mapping[str, tuple[Array, str]]
"""Each output of one call, and the dtype that it had in the backend."""

_MOST_ELEMENTS = BLOCK // 2
"""Of a stack. A larger one spends its time on arithmetic, and leaves the processor's cache."""


class Batch:
    """Cases that differ only in their values."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases

    def _groups(self) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """One NaN can leave a whole output undefined, so sets are stacked apart by the tensors in
        which they have any value that is not finite.
        """
        first, count = self._cases[0], len(self._cases)
        most = _MOST_ELEMENTS // max(first.size, first.work // 16, 1)
        if count < 2 or most < 2 or not may_stack(first):
            return
        read = [case.read for case in self._cases]
        rows = {k: np.array([own[k].array for own in read]).reshape(count, -1) for k in read[0]}
        sorts = [np.isfinite(portable(values)).all(1).tolist() for values in rows.values()]
        groups: defaultdict[tuple[bool, ...], list[int]] = defaultdict(list)
        for position, sort in enumerate(zip(*sorts, strict=True)):
            groups[sort].append(position)
        for own in groups.values():
            for positions in (own[start : start + most] for start in range(0, len(own), most)):
                if len(positions) > 1:
                    yield positions, {name: values[positions] for name, values in rows.items()}

    @cached_property
    def _stacks(self) -> list[tuple[list[int], dict[str, Target]]]:
        """The positions of each one's rows, and its outputs."""
        stacks = ((positions, stacked(self._cases[0], rows)) for positions, rows in self._groups())
        return [(positions, dict(_targets_of(stack))) for positions, stack in stacks if stack]

    def target(self, position: int, name: str) -> tuple[Target, int] | None:
        """With the case's row, for a backend without traits. The caller silences NumPy."""
        for positions, targets in self._stacks:
            if position in positions and name in targets:
                row = positions.index(position)
                return (targets[name], row) if targets[name].judged[row] else None
        return None

    def passes(self, results: Mapping[int, Results]) -> dict[int, dict[str, Comparison]]:
        """By position, the results that pass, and on which no advisory can be due either."""
        found: dict[int, dict[str, Comparison]] = {position: {} for position in results}
        config = self._cases[0]
        for positions, targets in self._stacks:
            for name, target in targets.items():
                shape, dtype = config.outputs[name]
                # A row without a proper result is compared with itself, and passes nothing.
                given = (results.get(position, {}).get(name) for position in positions)
                rows = {
                    row: portable(own[0]).ravel()
                    for row, own in enumerate(given)
                    if own and (own[0].shape, own[1]) == (shape, dtype)
                }
                if not rows:
                    continue
                actual = np.array([rows.get(row, exact) for row, exact in enumerate(target.exact)])
                passed = target.passed(actual, config.spec.signed_zeros)
                for row in rows:
                    if comparison := passed[row]:
                        found[positions[row]][name] = comparison
        return found


def _targets_of(stack: Stack) -> Iterator[tuple[str, Target]]:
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
            yield name, Target.of_rows(exact, radius, dtype)
