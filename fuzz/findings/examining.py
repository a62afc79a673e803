"""From a failure to a finding: diagnose it, confirm it, shrink it, and see what it needs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.edges import edges
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.shrinking.shrinker import shrink
from ulpfuzz.strategies import edits
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import SLOW_COMPILER, Runner

from .causes import HIGH, SHARED, Diagnosis, diagnose, fits, vaguer
from .causes.cause import Cause
from .confirming import confirm, impatient
from .evidence import TOO_LARGE_TO_FLIP, as_finding, with_evidence
from .finding import Finding
from .harm import with_harm
from .identity import is_grave, is_trait, key
from .inheriting import failing_base, with_base
from .known import Entry
from .severity import MOST_BITS, bits_lost, graded, may_be_regraded, merit, severity
from .sites import neighbourhood, with_site
from .triggers import find_triggers

_PLAIN_TO_SEE = 0.25
"""Of the right value."""
_SECONDS, _MILD_SECONDS = 10.0, 3.0
_SHARE_OF_TIME_LEFT = 0.6


@dataclass(frozen=True)
class Prior:
    """What a run knows already about the op of a failure, on its backend."""

    findings: Sequence[Finding] = ()
    entries: Sequence[Entry] = ()
    traits: frozenset[tuple[bool, str, str]] = frozenset()
    """The causes that have their example in any op: whether the base shares it, and the key."""

    def beside(self, base: str) -> "Prior":
        """A fault of the backend's own explains none that its base has too, and the reverse."""
        return replace(
            self, findings=[old for old in self.findings if bool(old.base) == bool(base)]
        )

    def has_trait(self, cause: Cause, base: str) -> bool:
        return (bool(base), *cause.key) in self.traits


@dataclass(frozen=True)
class Examined:
    finding: Finding
    """One of the prior's own, if the failure only repeats that."""
    problem: Problem


def with_diagnosis(runner: Runner, seen: Finding, failure: Failure) -> Finding:
    """The first and by far the quickest step: a failure as it was `seen`, with its cause."""
    found = diagnose(runner, failure)
    seen = replace(seen, cause=found.cause, tried=found.tried)
    return with_harm(runner, replace(seen, harm=""), failure) if found.cause else seen


def examine(
    runner: Runner,
    failure: Failure,
    prior: Prior,
    max_ulp: float | None,
    seconds: float | None = None,
    confirmed: bool = False,
    seen: Finding | None = None,
) -> Examined | None:
    """None if it does not recur in a fresh worker. `seconds` are for shrinking, and may be 0.

    It may have been `seen` `with_diagnosis`. Raises `OutOfTime` only before shrinking has begun.
    """
    grave, backend = is_grave(failure, runner.traits), runner.backend.name
    prior = prior.beside(base := failing_base(runner, failure))
    alike = (entry for entry in prior.entries if entry.resembles(failure, backend, base, grave))
    exceeded = [entry for entry in alike if entry.exceeded_by(failure)]
    earlier = [old for old in prior.findings if old.output == failure.output]
    as_it_stands = Problem(runner, failure, max_ulp)
    named, harm = (seen.cause, seen.harm) if seen and seen.cause else (None, "")
    kin = [old for old in earlier if not named or (old.cause and old.cause.key == named.key)]
    grave |= bool(harm)
    if not exceeded and (old := _repeated(runner, failure, kin, prior, grave, seconds != 0)):
        return Examined(old, as_it_stands)
    diagnosis = Diagnosis(named, seen.tried) if seen and seen.tried else diagnose(runner, failure)
    if diagnosis.cause and prior.has_trait(diagnosis.cause, base) and not harm:
        finding = described(as_it_stands, diagnosis, shrunk=False, search=False)
        if is_trait(finding):
            return Examined(finding, as_it_stands)
        harm = finding.harm
    if (fresh := failure if confirmed else confirm(runner, failure, max_ulp)) is None:
        return None
    if (fresh.case, fresh.kind) != (failure.case, failure.kind):
        if old := _repeated(runner, fresh, earlier, prior, grave, seconds != 0):
            return Examined(old, Problem(runner, fresh, max_ulp))
        diagnosis = diagnose(runner, fresh)
    start, problem, whole = runner.clock(), Problem(runner, fresh, max_ulp), False
    if seconds != 0:
        limit = _seconds(runner, fresh, diagnosis.cause, seconds)
        problem, diagnosis, whole = shrunk(problem, diagnosis, limit, earlier, exceeded)
    cost = (runner.clock() - start, fresh.case.size) if seconds != 0 else None
    finding = replace(described(problem, diagnosis, whole, harm=harm), shrinking=cost)
    # What a kernel is known to ignore can also spoil its result in ways that no experiment fits.
    needs = set() if finding.cause else {own.key.partition("=")[0] for own in finding.triggers}
    explaining = (old for old in earlier if old.cause and old.cause.subject in needs)
    return Examined(next(explaining, None) or with_site(problem, finding, earlier), problem)


def reported(examined: Examined, prior: Prior, runners: Sequence[Runner]) -> Finding | None:
    """Its finding with a repro, unless that would go unused. None for a hang that was only slow."""
    finding, runner = examined.finding, examined.problem.runner
    best = merit(replace(finding, reproduced=True))
    outdone = any(key(old) == key(finding) and merit(old) <= best for old in prior.findings)
    covering = (entry for entry in prior.entries if entry.is_fault_of(finding))
    worse = any(entry.status_of(finding).status.news for entry in covering)
    if any(old is finding for old in prior.findings) or (outdone and not worse):
        return finding
    others = [other for other in runners if other is not runner]
    finding = with_evidence(examined.problem, finding, others)
    only_slow = finding.kind == Verdict.HANG and not finding.reproduced
    return None if only_slow and runner.clock() < runner.deadline else finding


def _repeated(
    runner: Runner,
    failure: Failure,
    earlier: Sequence[Finding],
    prior: Prior,
    grave: bool,
    shrinks: bool,
) -> Finding | None:
    """The finding whose case or cause it has, if it would make no better example of that."""
    for old in earlier:
        if old.case == failure.case:
            return old
        if old.cause is None:
            continue
        finished = (
            old.shrunk or not shrinks or (is_trait(old) and prior.has_trait(old.cause, old.base))
        )
        milder = severity(old) != HIGH and (grave or failure.kind.rank < old.kind.rank)
        if finished and not milder and fits(runner, failure, old.cause):
            return old
    return None


def _seconds(runner: Runner, failure: Failure, cause: Cause | None, asked: float | None) -> float:
    """For shrinking. Mild findings are the commonest, except that a trait has only one example."""
    mild = failure.kind.rank >= Verdict.IMPRECISE.rank
    seconds = _MILD_SECONDS if mild and not (cause and cause.name in SHARED) else _SECONDS
    if failure.case.spec.graph and not mild:  # Each node that is removed takes a compile.
        seconds *= max(runner.backend.slowness / SLOW_COMPILER, 1)
    seconds = asked or seconds + min(failure.case.work * 1e-5, 2 * seconds)
    return min(seconds, (runner.deadline - runner.clock()) * _SHARE_OF_TIME_LEFT)


def _off_by(failure: Failure) -> float:
    worst = failure.comparison.worst
    return abs(worst.actual - worst.exact) / abs(worst.exact) if worst and worst.exact else 1


def _distinct_values(failure: Failure) -> int:
    return max(len(set(edits.numbers(t))) for t in failure.case.operands.values())


def _keeping(
    runner: Runner, start: Failure, cause: Cause | None, earlier: Sequence[Finding]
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
    causes = [old.cause for old in earlier if old.cause and not fits(runner, start, old.cause)]
    # A failure that needs its values may be an odd form of a known cause, and is let slide.
    plain = edits.with_plain_values(start.case, 0) if causes else None
    routes = check(runner, Judge(plain)) if plain else []
    robust = [f for f in (Failure(o, start.output) for o in routes) if f.kind == Verdict.WRONG]
    causes = [old for old in causes if robust and not fits(runner, robust[0], old)]
    taken = {neighbourhood(old.comparison) for old in earlier if old.needs_only_values}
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


def shrunk(
    start: Problem,
    diagnosis: Diagnosis,
    seconds: float,
    earlier: Sequence[Finding] = (),
    exceeded: Sequence[Entry] = (),
) -> tuple[Problem, Diagnosis, bool]:
    """Shrink for about `seconds`, without losing the cause or sliding into a fault that is known.

    Returns the diagnosis of the small case too, and whether shrinking ran to its end.
    """
    runner, cause, problem, whole = start.runner, diagnosis.cause, start, False
    with suppress(OutOfTime), impatient(runner, start.best):
        problem = Problem(runner, _example(runner, start.best, cause, start.max_ulp), start.max_ulp)
        for old in earlier:
            if old.kind == Verdict.WRONG and not old.glaring:
                # Or a glaring failure would shrink into this slight one.
                problem.still_glaring = max(problem.still_glaring, 4 * old.comparison.excess)
        keeps = _keeping(runner, problem.best, cause, earlier)
        # A fault of the backend's own must not slide into one that its base has too.
        own = bool(runner.backend.bases) and not failing_base(runner, problem.best)
        problem.keeps = lambda new: (
            all(entry.exceeded_by(new) for entry in exceeded)
            and keeps(new)
            and not (own and failing_base(runner, new))
        )
        whole = shrink(problem, seconds)
        # On the small case an experiment may work at last, or may name fewer tensors.
        if not (cause and cause.example):
            first = cause.name if cause and runner.backend.compiles else ""
            again = diagnose(runner, problem.best, first)
            if again.cause and again.cause.example:
                return shrunk(problem, again, seconds)
            if not cause or not vaguer(again.cause, cause):
                diagnosis = again
    problem.keeps = None
    return problem, diagnosis, whole


def described(
    problem: Problem, diagnosis: Diagnosis, shrunk: bool, search: bool = True, harm: str = ""
) -> Finding:
    """The finding for the best failure so far, without its repro. `search` is for triggers."""
    triggers, found = None, []
    if search and problem.case.size < TOO_LARGE_TO_FLIP:
        with suppress(OutOfTime), impatient(problem.runner, problem.best):
            triggers, found = find_triggers(problem), edges(problem)
    finding = replace(
        as_finding(problem.runner, graded(problem.best, diagnosis), triggers, shrunk),
        cause=diagnosis.cause,
        tried=diagnosis.tried,
        edges=tuple(found),
        harm=harm,
    )
    return with_harm(problem.runner, with_base(problem.runner, finding, problem.best), problem.best)
