"""The verdicts, and what is known about one output of one run."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """From the gravest. All before `PASS` are kinds of finding."""

    CRASH = "crash"
    HANG = "hang"
    WRONG = "wrong"
    NONDETERMINISTIC = "nondeterministic"
    ERROR = "error"
    IMPRECISE = "imprecise"
    EXTREMAL = "extremal"
    PASS = "pass"
    UNDECIDED = "undecided"
    UNSUPPORTED = "unsupported"

    @property
    def rank(self) -> int:
        """Lower is graver."""
        return _RANKS[self]

    @property
    def failed(self) -> bool:
        return self.rank < Verdict.PASS.rank


_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
KINDS = tuple(verdict for verdict in Verdict if verdict.failed)


@dataclass(frozen=True)
class Element:
    """One element of an output, beside the reference."""

    index: int
    """In row-major order."""
    exact: float
    actual: float
    budget: float
    ulp: float

    @property
    def error_ulps(self) -> float:
        if self.actual == self.exact or (self.actual != self.actual and self.exact != self.exact):
            return 0
        error = abs(self.actual - self.exact) / self.ulp
        return error if error == error else float("inf")

    @property
    def budget_ulps(self) -> float:
        return self.budget / self.ulp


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
    """What is wrong, when it is not the values."""
    trivial: bool = False
    """Whether the right output is empty or all zero."""
    largest_error: float = 0
    """The largest absolute error among the elements that are finite and defined."""
    ceiling_vacuous: bool = False
    """Whether the ceiling is so wide that even a zero would stay below it."""
