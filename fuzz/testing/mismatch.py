"""The error that a failing kernel raises in a test."""

from collections.abc import Sequence

from ulpfuzz.checking import Failure
from ulpfuzz.findings.causes.cause import Cause
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.mismatch import eager_lines, failure_lines, with_cause
from ulpfuzz.strategies.case import Case


class Mismatch(AssertionError):
    """A kernel differs from its reference by more than rounding explains."""

    __module__ = "ulpfuzz"

    def __init__(
        self, message: str, case: Case | None = None, output: str = "", cause: str | None = None
    ) -> None:
        super().__init__(message)
        self.case, self.output, self.cause = case, output, cause


def lines_of(failure: Failure, judge: Judge, cause: Cause | None = None) -> list[str]:
    failing = None
    if failure.comparison.failures:
        actual = failure.outcome.execution.outputs[failure.output][0]
        failing = judge.failing(failure.output, actual, frozenset())
    return with_cause(failure_lines(failure, failing), cause) + eager_lines(failure)


def mismatch(lines: Sequence[str], failure: Failure, cause: Cause | None) -> Mismatch:
    return Mismatch("\n".join(lines), failure.case, failure.output, cause.name if cause else None)
