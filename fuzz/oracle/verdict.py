"""The verdicts, and what is known about one output of one run."""

import math
from dataclasses import dataclass
from enum import StrEnum

from ulpfuzz.strategies.dtypes import Array

_NEGLIGIBLE = 16


class Verdict(StrEnum):
    """From the gravest. All before `PASS` are kinds of finding."""

    CRASH = "crash"
    HANG = "hang"
    MEMORY = "memory"
    WRONG = "wrong"
    NONDETERMINISTIC = "nondeterministic"
    ERROR = "error"
    IMPRECISE = "imprecise"
    EXTREMAL = "extremal"
    ADVISORY = "advisory"
    PASS = "pass"
    UNDECIDED = "undecided"
    UNSUPPORTED = "unsupported"

    @property
    def rank(self) -> int:
        """Lower is graver."""
        return _RANKS[self]

    @property
    def failed(self) -> bool:
        return self.rank < Verdict.ADVISORY.rank

    @property
    def reported(self) -> bool:
        """Whether it makes a finding. An advisory one does, without being a failure."""
        return self.rank < Verdict.PASS.rank

    @property
    def within_budget(self) -> bool:
        return self in (Verdict.ADVISORY, Verdict.PASS)


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
KINDS = tuple(verdict for verdict in Verdict if verdict.reported)
FAIL_BY_DEFAULT = tuple(kind for kind in KINDS if kind.rank < Verdict.EXTREMAL.rank)


@dataclass(frozen=True)
class Element:
    """One element of an output, beside the reference."""

    index: int
    """In row-major order."""
    exact: float
    actual: float
    budget: float
    ulp: float
    """At the exact value."""
    unit: float = 0
    """The dtype's unit roundoff."""

    @property
    def near_zero(self) -> bool:
        """Whether the exact value is so small beside the result, or the budget, that its ULP says
        nothing. Around 0 it is subnormal.
        """
        return self._scale * self.unit > self.ulp * _NEGLIGIBLE

    @property
    def expected(self) -> float:
        """As people should read it. Of a result that is 0, the reference keeps its own noise."""
        noise = 0 < abs(self.exact) < self.budget * 2**-24 < math.inf and isinstance(
            self.exact, float
        )
        return 0.0 if noise else self.exact

    @property
    def _scale(self) -> float:
        return max((abs(x) for x in (self.actual, self.budget) if math.isfinite(x)), default=0)

    @property
    def _shown_ulp(self) -> float:
        return max(self.ulp, self._scale * self.unit / _NEGLIGIBLE)

    @property
    def error(self) -> float:
        if self.actual == self.exact or (self.actual != self.actual and self.exact != self.exact):
            return 0
        error = abs(self.actual - self.exact)
        return error if error == error else math.inf

    @property
    def flips_zero(self) -> bool:
        return self.actual == self.exact == 0 and str(self.actual) != str(self.exact)

    @property
    def raw_ulps(self) -> float:
        """What the ceilings of a known list are compared with."""
        return self.error / self.ulp

    @property
    def error_ulps(self) -> float:
        return self.error / self._shown_ulp

    @property
    def budget_ulps(self) -> float:
        return self.budget / self._shown_ulp


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Elements that fail together, although each is within its budget."""

    indices: Array
    exact: Array
    scale: Array
    """The unit of each one's error: its predicted deviation, or if `signed`, an ULP one way."""
    signed: bool = False
    gain: float = 0
    """If they are all too large or all too small: the share that rounding would explain."""


@dataclass(frozen=True)
class Comparison:
    """One output against the reference."""

    verdict: Verdict
    excess: float = 0
    """The largest error as a multiple of its budget. Above 1, the output fails."""
    worst: Element | None = None
    """The element with that error."""
    samples: tuple[Element, ...] = ()
    """If it fails: all of a small output, or else the first elements that fail, and the worst."""
    failures: int = 0
    """How many elements are beyond their budget."""
    problem: str = ""
    """What is wrong, when it is not single values."""
    trivial: bool = False
    """Whether the right output is empty or all zero."""
    largest_error: float = 0
    """The largest absolute error among the elements that are finite and defined."""
    ceiling_vacuous: bool = False
    """Whether the ceiling is so wide that even a zero would stay below it."""
    regraded: bool = False
    """Whether it is `wrong` by its values or for want of a cause, and not by the ceiling."""
    cause: str = ""
    """Its name, where the check that failed is itself the experiment."""
    ensemble: Ensemble | None = None
    rows: int = 0
    """If its bits depend on the batch: the smaller batch."""
    unjudged: float = 0
    """The share of its elements that could not be judged, if that makes it `undecided`."""
    eager_excess: float = 0
    """The `excess` of a user's own reference in 16 bits, where that is beyond the budget too."""

    sampled: bool = False
    """Whether sampled runs of PyTorch judged it, and not our own formula."""

    @property
    def judged(self) -> Verdict:
        """The verdict of the budget and the ceiling alone."""
        return Verdict.IMPRECISE if self.regraded else self.verdict
