"""From a confirmed failure to a finding: diagnose it, shrink it, and find its triggers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.edges import edges
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.shrinking.shrinker import cut_down, shrink
from ulpfuzz.strategies import edits
from ulpfuzz.workers.runner import OutOfTime, Runner

from .causes import Diagnosis, diagnose, fits, vaguer
from .causes.cause import Cause
from .evidence import TOO_LARGE_TO_FLIP, as_finding, impatient
from .finding import Finding
from .harm import with_harm
from .links import neighbourhood
from .severity import MOST_BITS, bits_lost, may_be_regraded, regraded
from .triggers import find_triggers

_PLAIN_TO_SEE = 0.25
"""Of the right value."""
_CUT_SECONDS, _COMPILED_CUT_SECONDS = 0.25, 0.5
_OUTLINE_WORK = 1 << 14
"""The most on which an outline looks for triggers."""


def _off_by(failure: Failure) -> float:
    worst = failure.comparison.worst
    return abs(worst.actual - worst.exact) / abs(worst.exact) if worst and worst.exact else 1


def _distinct_values(failure: Failure) -> int:
    return max(len(set(edits.numbers(t))) for t in failure.case.operands.values())


def _keeping(
    runner: Runner, start: Failure, cause: Cause | None, known: Sequence[Finding]
) -> Callable[[Failure], bool]:
    """What a smaller failure must keep, or it would slide into a commoner or a milder fault."""
    if cause and cause.example:
        # On other values, a few terms could be as far off by cancelling.
        floor, most = min(_off_by(start), _PLAIN_TO_SEE), _distinct_values(start)
        return lambda new: (
            not _off_by(new) < floor and _distinct_values(new) <= most and fits(runner, new, cause)
        )
    if cause:
        return lambda new: fits(runner, new, cause)
    here = [old for old in known if old.output == start.output]
    causes = [old.cause for old in here if old.cause and not fits(runner, start, old.cause)]
    # A failure that needs its values may be an odd form of a known cause, and is let slide.
    plain = edits.with_plain_values(start.case, 0) if causes else None
    routes = check(runner, Judge(plain)) if plain else []
    robust = [f for f in (Failure(o, start.output) for o in routes) if f.kind == Verdict.WRONG]
    causes = [old for old in causes if robust and not fits(runner, robust[0], old)]
    taken = {neighbourhood(old.comparison) for old in here if old.needs_only_values}
    taken.discard(neighbourhood(start.comparison))

    def keeps(new: Failure) -> bool:
        if may_be_regraded(start) and bits_lost(new) <= MOST_BITS:
            return False
        elsewhere = neighbourhood(new.comparison) not in taken
        return elsewhere and not any(fits(runner, new, other) for other in causes)

    return keeps


def _example(
    runner: Runner, failure: Failure, cause: Cause | None, max_ulp: float | None
) -> Failure:
    """The failure that shows a cause best."""
    if cause is None or cause.example is None:
        return failure
    outcomes = check(runner, Judge(cause.example, max_ulp))
    routes = (Failure(outcome, failure.output) for outcome in outcomes)
    return next((route for route in routes if route.kind.reported), failure)


def described(problem: Problem, diagnosis: Diagnosis, shrunk: bool, search: bool = True) -> Finding:
    """The finding for the best failure so far, without its repro. `search` is for triggers."""
    triggers, found = None, []
    if search and problem.case.size < TOO_LARGE_TO_FLIP:
        with suppress(OutOfTime), impatient(problem.runner, problem.best):
            triggers, found = find_triggers(problem), edges(problem)
    finding = as_finding(problem.runner, graded(problem.best, diagnosis), triggers, shrunk)
    finding = replace(finding, cause=diagnosis.cause, tried=diagnosis.tried, edges=tuple(found))
    return with_harm(problem.runner, finding, problem.best)


def graded(failure: Failure, diagnosis: Diagnosis) -> Failure:
    return regraded(failure, diagnosis.cause) if diagnosis.cause or diagnosis.tried else failure


def diagnosed_and_shrunk(
    runner: Runner,
    failure: Failure,
    diagnosis: Diagnosis,
    max_ulp: float | None,
    seconds: float,
    known: Sequence[Finding] = (),
) -> tuple[Problem, Diagnosis, bool]:
    """Shrink for about `seconds` without losing the cause, or sliding into a `known` finding.

    Returns the diagnosis of the small case too, and whether shrinking ran to its end.
    """
    cause, shrunk = diagnosis.cause, False
    problem = Problem(runner, _example(runner, failure, cause, max_ulp), max_ulp)
    for old in known:
        if (old.kind, old.output, old.glaring) == (Verdict.WRONG, failure.output, False):
            # Or a glaring failure would shrink into this slight one.
            problem.still_glaring = max(problem.still_glaring, 4 * old.comparison.excess)
    with suppress(OutOfTime), impatient(runner, failure):
        problem.keeps = _keeping(runner, problem.best, cause, known)
        shrunk = shrink(problem, seconds)
        # On the small case an experiment may work at last, or may name fewer tensors.
        if not (cause and cause.example):
            first = cause.name if cause and runner.backend.compiles else ""
            again = diagnose(runner, problem.best, first)
            if again.cause and again.cause.example:
                return diagnosed_and_shrunk(runner, problem.best, again, max_ulp, seconds)
            if not cause or not vaguer(again.cause, cause):
                diagnosis = again
    problem.keeps = None
    return problem, diagnosis, shrunk


def examined(
    runner: Runner,
    failure: Failure,
    diagnosis: Diagnosis,
    max_ulp: float | None,
    seconds: float,
    known: Sequence[Finding] = (),
) -> tuple[Problem, Finding]:
    start = runner.clock()
    problem, diagnosis, shrunk = diagnosed_and_shrunk(
        runner, failure, diagnosis, max_ulp, seconds, known
    )
    cost = runner.clock() - start, failure.case.size
    return problem, replace(described(problem, diagnosis, shrunk), shrinking=cost)


def outlined(
    runner: Runner, failure: Failure, diagnosis: Diagnosis, max_ulp: float | None
) -> tuple[Problem, Finding]:
    """In place of `examined`, for a cause that other findings have shown in full."""
    start, cause = runner.clock(), diagnosis.cause
    assert cause is not None
    problem = Problem(runner, _example(runner, failure, cause, max_ulp), max_ulp)
    problem.keeps = lambda new: fits(runner, new, cause)
    with suppress(OutOfTime):
        if not cause.example:
            cut_down(problem, _COMPILED_CUT_SECONDS if runner.backend.compiles else _CUT_SECONDS)
    problem.keeps, cost = None, (runner.clock() - start, failure.case.size)
    cheap = problem.case.work <= _OUTLINE_WORK and not runner.backend.compiles
    finding = described(problem, diagnosis, shrunk=False, search=cheap)
    return problem, replace(finding, shrinking=cost)
