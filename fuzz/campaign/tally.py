"""What a run has covered."""

import bisect
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from ulpfuzz.checking import GLARING, Outcome
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case

_EXACT_UP_TO = 200_000
_SILENT = (Verdict.UNSUPPORTED, Verdict.UNDECIDED)
COUNTS = (
    "compared",
    "unsupported",
    "undecided",
    "gradients",
    "passed",
    "trivial",
    "repeated",
    "varied",
    "sparse_kernel",
    "dense_fallback",
)

GRADIENTS = "gradients"
"""Stands for an op's backward pass, among the names of its outputs."""

Part = tuple[str, str, str]
"""A backend, an op, and one of its outputs or `GRADIENTS`."""

BANDS = (0, 1 / 16, 1 / 4, 1 / 2, 1, 16, GLARING)
"""The upper ends of the bands of error, in budgets. One more band has the rest."""


def band(excess: float) -> int:
    return bisect.bisect_left(BANDS, excess)


@lru_cache(256)
def refusal_reason(message: str) -> str:
    """A refusal without the shapes that vary from case to case."""
    return re.sub(r"[\[(][\d, ]+[\])]|\b\d+\b", "N", message.partition("\n")[0])[:120].rstrip(": ")


@dataclass
class Cell:
    """One op on one backend in one dtype."""

    counts: Counter[str] = field(default_factory=Counter)
    kernels: set[str] = field(default_factory=set)
    bands: Counter[int] = field(default_factory=Counter)
    closest: float = 0
    """The largest error that passed, in budgets."""
    refusals: Counter[str] = field(default_factory=Counter)
    """The reasons for `unsupported`."""
    drawn: Counter[Verdict] = field(default_factory=Counter)
    """The verdicts on the first values of random configs, which say how common a failure is."""

    @property
    def failing_share(self) -> float:
        """Of the random configs."""
        failed = sum(count for verdict, count in self.drawn.items() if verdict.failed)
        return failed / max(self.drawn.total(), 1)

    def add(self, other: "Cell") -> None:
        self.counts.update(other.counts)
        self.bands.update(other.bands)
        self.drawn.update(other.drawn)
        self.refusals.update(other.refusals)
        self.kernels |= other.kernels
        self.closest = max(self.closest, other.closest)


def _count_decided(counts: Counter[str], cell: Cell, outcome: Outcome) -> None:
    comparisons, program = outcome.comparisons, outcome.execution.program
    if outcome.verdict == Verdict.PASS:
        counts["passed"] += 1
        counts["trivial"] += all(own.trivial for own in comparisons.values())
    if program:
        counts["repeated"] += outcome.case.repeats > 1
        counts["gradients"] += any(name.startswith("grad_") for name in comparisons)
        counts["varied"] += bool(outcome.varied)
        if program.storage:
            counts[program.storage.replace(" ", "_")] += 1
    if comparisons:
        excess = max(own.excess for own in comparisons.values())
        cell.bands[band(excess)] += 1
        cell.closest = max(cell.closest, excess) if excess <= 1 else cell.closest


@dataclass
class Tally:
    cases: int = 0
    explored: int = 0
    """Those of them that were neither saved nor given."""
    elements: int = 0
    """Of all their inputs."""
    backends: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    cells: defaultdict[tuple[str, str, str], Cell] = field(
        default_factory=lambda: defaultdict(Cell)
    )
    """By op, backend and dtype."""
    asked: set[Part] = field(default_factory=set)
    judged: set[Part] = field(default_factory=set)
    """Cases with an empty input count for neither."""
    replayed: set[int] = field(default_factory=set)
    """The cases of the corpus that have run, by position."""
    _configs: set[int] = field(default_factory=set)
    _sampling: int = 1
    """Past a limit, only one config in this many is remembered, so that memory stays flat."""

    @property
    def configs(self) -> int:
        return len(self._configs) * self._sampling

    def count_case(self, case: Case, value_sets: int = 1) -> None:
        self.cases += value_sets
        self.elements += value_sets * case.size
        self._configs.add(int.from_bytes(hashlib.sha1(repr(case.config).encode()).digest()[:8]))

    def count_outcomes(self, backend: str, outcomes: Sequence[Outcome]) -> None:
        """Of cases that differ only in their values."""
        kinds = {(o.verdict, *(c.verdict for c in o.comparisons.values())): o for o in outcomes}
        for outcome in kinds.values():
            self._note_parts(backend, outcome)
        if not outcomes:
            return
        case, counts = outcomes[0].case, self.backends[backend]
        cell = self.cells[case.op, backend, case.named_dtype]
        decided = [outcome for outcome in outcomes if outcome.verdict not in _SILENT]
        totals = Counter(o.verdict.value for o in outcomes if o.verdict in _SILENT)
        totals += Counter(compared=len(decided))
        counts.update(totals)
        cell.counts.update(
            totals, empty=len(decided) * any(not t.size for t in case.inputs.values())
        )
        refused = (o.execution.message for o in outcomes if o.verdict == Verdict.UNSUPPORTED)
        cell.refusals.update(map(refusal_reason, refused))
        cell.kernels.update(*(outcome.execution.kernels for outcome in outcomes))
        for outcome in decided:
            _count_decided(counts, cell, outcome)

    def count_outcome(self, backend: str, outcome: Outcome) -> None:
        self.count_outcomes(backend, [outcome])

    def _note_parts(self, backend: str, outcome: Outcome) -> None:
        """Note what a case asked of a backend, and which of that was judged."""
        case, returned = outcome.case, outcome.comparisons
        if not all(tensor.size for tensor in case.inputs.values()):
            return
        asked = {"output"}
        if outcome.execution.verdict is None or outcome.verdict.failed:
            # A backward pass that did not run has left no gradient out.
            backward = any(name.startswith("grad_") for name in returned)
            names = case.outputs if backward else case.signature.outputs
            asked |= set(returned if case.traced else names)
            asked |= {GRADIENTS} if case.grad_output is not None else set()
        judged = {name for name in case.outputs if outcome.of(name).verdict not in _SILENT}
        if any(name.startswith("grad_") for name in judged):
            judged.add(GRADIENTS)
        self.asked |= {(backend, case.op, name) for name in asked}
        self.judged |= {(backend, case.op, name) for name in judged}

    def count(self, backend: str, case: Case, compared: bool) -> None:
        """For a command that compares a backend's results with each other."""
        key = "compared" if compared else "unsupported"
        self.backends[backend][key] += 1
        cell = self.cells[case.op, backend, case.named_dtype]
        cell.counts[key] += 1
        cell.refusals.update([] if compared else ["the backend does not run it"])

    def kernels(self, backend: str) -> set[str]:
        return {k for key, cell in self.cells.items() if key[1] == backend for k in cell.kernels}

    def refusals(self, backend: str) -> Counter[str]:
        total: Counter[str] = Counter()
        for (_, own, _), cell in self.cells.items():
            if own == backend and cell.refusals:
                total.update(cell.refusals)
        return total

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        self.explored += other.explored
        self.elements += other.elements
        self.asked |= other.asked
        self.judged |= other.judged
        self.replayed |= other.replayed
        for backend, counts in other.backends.items():
            self.backends[backend].update(counts)
        for key, cell in other.cells.items():
            self.cells[key].add(cell)
        self._configs |= {digest for digest in other._configs if digest % self._sampling == 0}
        while len(self._configs) > _EXACT_UP_TO:
            self._sampling *= 2
            self._configs = {digest for digest in self._configs if digest % self._sampling == 0}
