"""Whether a failure is a backend's own, or one that its base has on the CPU too."""

from contextlib import suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.keeper import BackendMissing, OutOfTime
from ulpfuzz.workers.runner import Runner

from .finding import Finding
from .identity import message_of

_COMPARABLE = 16
"""Two kernels with one fault round differently, so their errors may differ by this factor."""
_GRACE_SECONDS = 0.5
_CORRUPTING = Verdict.CRASH, Verdict.MEMORY


def _alike(own: Failure, other: Failure) -> bool:
    if other.outcome.verdict in _CORRUPTING:  # Anything may come of that.
        return True
    mine, theirs = own.comparison, other.comparison
    if not (mine.worst and theirs.worst):
        same = message_of(own.kind, mine.problem) == message_of(other.kind, theirs.problem)
        return other.kind == mine.judged and same
    if Verdict.ADVISORY in (own.kind, other.kind):
        return own.kind == other.kind and mine.cause == theirs.cause
    return other.failed and (other.glaring or mine.excess <= _COMPARABLE * theirs.excess)


def failing_base(runner: Runner, failure: Failure, compiling: bool = False) -> str:
    """The name of a base that fails in the same way, or "". One that is `compiling` is slow."""
    if not runner.backend.bases:
        return ""
    case, judge = failure.case, failure.outcome.judge
    if case.route or judge is None or judge.case is not case:
        judge = Judge(replace(case, route=None), judge.max_ulp if judge else None)
    for base in runner.bases(compiling):
        with suppress(BackendMissing):
            if any(_alike(failure, Failure(own, failure.output)) for own in check(base, judge)):
                return base.backend.name
    return ""


def with_base(
    runner: Runner, finding: Finding, failure: Failure, compiling: bool = False
) -> Finding:
    """The bases get a moment beyond the run's end, since the answer decides whose fault it is."""
    deadline = runner.deadline
    runner.deadline = max(deadline, runner.clock() + _GRACE_SECONDS)
    try:
        with suppress(OutOfTime):
            return replace(finding, base=failing_base(runner, failure, compiling))
        return finding
    finally:
        runner.deadline = deadline
