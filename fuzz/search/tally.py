"""What a run has covered."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case

from .check import Outcome

_EXACT_UP_TO = 200_000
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


@dataclass
class Tally:
    cases: int = 0
    backends: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    kernels: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _configs: set[int] = field(default_factory=set)
    _sampling: int = 1
    """Past a limit, only one config in this many is remembered, so that memory stays flat."""

    @property
    def configs(self) -> int:
        return len(self._configs) * self._sampling

    def count_case(self, case: Case) -> None:
        self.cases += 1
        self._configs.add(int.from_bytes(hashlib.sha1(repr(case.config).encode()).digest()[:8]))

    def count_outcome(self, backend: str, outcome: Outcome) -> None:
        counts, verdict, execution = self.backends[backend], outcome.verdict, outcome.execution
        decided = verdict not in (Verdict.UNSUPPORTED, Verdict.UNDECIDED)
        counts["compared" if decided else verdict.value] += 1
        if verdict == Verdict.PASS:
            counts["passed"] += 1
            counts["trivial"] += all(c.trivial for c in outcome.comparisons.values())
        if decided and execution.program:
            counts["repeated"] += outcome.case.repeats > 1
            counts["gradients"] += any(name.startswith("grad_") for name in outcome.comparisons)
            counts["varied"] += bool(outcome.varied)
            if execution.program.storage:
                counts[execution.program.storage.replace(" ", "_")] += 1
        self.kernels[backend].update(execution.kernels)

    def add(self, other: "Tally") -> None:
        self.cases += other.cases
        for backend, counts in other.backends.items():
            self.backends[backend].update(counts)
            self.kernels[backend] |= other.kernels[backend]
        self._configs |= {digest for digest in other._configs if digest % self._sampling == 0}
        while len(self._configs) > _EXACT_UP_TO:
            self._sampling *= 2
            self._configs = {digest for digest in self._configs if digest % self._sampling == 0}
