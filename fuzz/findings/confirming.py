"""Whether a failure recurs in a worker that has run nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

FLAKY_REPEATS = 30
HANG_PATIENCE = 0.04
_FEW_CALLS = 8


def confirm(runner: Runner, failure: Failure, max_ulp: float | None) -> Failure | None:
    with impatient(runner, failure):
        alone = in_a_fresh_worker(runner, failure, max_ulp)
        return alone or _after_history(runner, failure, max_ulp)


def in_a_fresh_worker(runner: Runner, failure: Failure, max_ulp: float | None) -> Failure | None:
    """The failure as a fresh worker gives it. The old worker's memory may have been corrupt.

    A failure that comes and goes is returned with repeats, and one that does not is without.
    """
    kinds = (failure.kind,) if failure.kind == Verdict.NONDETERMINISTIC else None
    many = max(FLAKY_REPEATS, failure.case.repeats)

    @cache
    def judge(repeats: int) -> Judge:
        return Judge(replace(failure.case, repeats=repeats), max_ulp)

    def attempt(repeats: int, fresh: bool = True) -> Failure | None:
        if fresh:
            runner.refresh()
        found = [Failure(outcome, failure.output) for outcome in check(runner, judge(repeats))]
        # A failure that has not come again must not be taken for the advisory beside it.
        found = [f for f in found if f.failed or (f.kind.reported and f.kind == failure.kind)]
        failed = [f for f in found if not kinds or f.kind in kinds]
        return min(failed, key=lambda f: f.kind.rank, default=None)

    if not kinds and (once := attempt(1)):
        cheap = failure.case.work < 1 << 16 and once.kind != Verdict.HANG
        if not cheap or all(attempt(1, fresh=False) for _ in range(3)):
            return once
    return attempt(many)


def _after_history(runner: Runner, failure: Failure, max_ulp: float | None) -> Failure | None:
    """The failure as a fresh worker gives it after some of the calls that the old one had made."""
    past = failure.outcome.execution.past.cases
    same_op = [call for call in past if call.op == failure.case.op]
    for calls in dict.fromkeys(map(tuple, (same_op[-_FEW_CALLS:], same_op, past))):
        case = replace(failure.case, after=calls, repeats=1)
        for outcome in check(runner, Judge(case, max_ulp)) if calls else ():
            if (again := Failure(outcome, failure.output)).failed:
                return again
    return None


@contextmanager
def impatient(runner: Runner, failure: Failure) -> Iterator[None]:
    """A hang is met many times while it shrinks. Its repro then waits the full time."""
    before = runner.patience
    if failure.kind == Verdict.HANG and not runner.backend.compiles:
        runner.patience = HANG_PATIENCE
    try:
        yield
    finally:
        runner.patience = before
