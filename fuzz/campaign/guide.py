"""What a timed run draws next: near the corpus, and if it learns, more of what was fruitful."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ulpfuzz.checking import Outcome
from ulpfuzz.findings.finding import Finding
from ulpfuzz.generation.mutation import mutated
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.workers.runner import Runner

_MUTATED_SHARE = 0.2
_POOL = 256
_NEAR = 0.6
"""In budgets. A correctly rounded result reaches half of one."""
_MOST_INTEREST = 3.0
_MEMORY = 0.9
_KNOWN_DISCOUNT = 0.75


@dataclass
class _Cell:
    """One op in one dtype."""

    interest: float = 0
    failing: float = 0
    """The recent share of its configs that failed, which after a while are all known faults."""
    closest: float = _NEAR

    @property
    def appeal(self) -> float:
        return (1 + self.interest) * (1 - _KNOWN_DISCOUNT * self.failing) / (1 + _MOST_INTEREST)


class Guide:
    def __init__(self, stream: Stream, corpus: Sequence[Case], learns: bool) -> None:
        self._stream, self._corpus, self._learns = stream, corpus, learns
        self._cells = {cell: _Cell() for cell in stream.cells}
        self._kernels: set[tuple[str, str]] = set()
        self._pool: deque[Case] = deque(maxlen=_POOL)

    def draw(self, number: int) -> Case:
        rng = self._stream.random("guide", number)
        sources = [cases for cases in (self._corpus, self._pool) if cases]
        parent = (
            rng.choice(rng.choice(sources)) if sources and rng.random() < _MUTATED_SHARE else None
        )
        if case := parent and mutated(parent, self._stream, rng):
            return case
        cell = self._stream.cell(rng)
        while self._learns and rng.random() > self._cells[cell].appeal:
            cell = self._stream.cell(rng)
        return self._stream.draw(rng, cell)

    def _cell(self, case: Case) -> _Cell:
        return self._cells.get((CHAIN if case.spec.steps else case.op, case.dtype)) or _Cell()

    def _reward(self, case: Case, amount: float) -> None:
        cell = self._cell(case)
        cell.interest = min(cell.interest + amount, _MOST_INTEREST)
        self._pool.append(case)

    def found(self, finding: Finding) -> None:
        if self._learns and finding.kind != Verdict.IMPRECISE:
            self._reward(finding.case, 2)

    def observe(self, outcomes: Mapping[Runner, Sequence[Outcome]]) -> None:
        """Take in what came of one config."""
        judged = [o for runner, own in outcomes.items() if runner.backend.accountable for o in own]
        if not (self._learns and judged):
            return
        cell = self._cell(judged[0].case)
        cell.interest *= _MEMORY
        cell.failing += (1 - _MEMORY) * (any(o.verdict.failed for o in judged) - cell.failing)
        for outcome in judged:
            kernels = {(outcome.case.op, kernel) for kernel in outcome.execution.kernels}
            if not kernels <= self._kernels:
                self._kernels |= kernels
                self._reward(outcome.case, 1)
            if outcome.verdict == Verdict.PASS:
                excess = max(comparison.excess for comparison in outcome.comparisons.values())
                if excess > cell.closest:
                    cell.closest = excess
                    self._reward(outcome.case, 0.5)
