"""Replaying the case of a known fault, to see how it stands now."""

from collections.abc import Sequence
from dataclasses import replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import triggers_named
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

from .causes import HIGH, Diagnosis, diagnose, fits
from .causes.cause import Cause
from .causes.memory import unwritten_output
from .causes.trial import Trial
from .confirming import FLAKY_REPEATS, in_a_fresh_worker
from .evidence import as_finding, repro_writer, with_context, with_evidence, with_tracker
from .finding import Finding
from .harm import with_harm
from .inheriting import with_base
from .known import Entry, Scope, Standing, Status, hardware_of
from .severity import graded, severity


def recheck(
    entry: Entry, runner: Runner, runners: Sequence[Runner], max_ulp: float | None
) -> Standing:
    """Its triggers are taken on trust, and its case is not shrunk again."""
    failure = _replayed(entry, runner, max_ulp)
    if isinstance(failure, Standing):
        return failure
    finding = with_base(
        runner, _as_stored(entry, runner, failure), failure, compiling=entry.base_fails
    )
    others = [other for other in runners if other is not runner]
    if not entry.reason or entry.status_of(finding).status.news:
        finding = with_harm(runner, finding, failure)
        finding = with_evidence(Problem(runner, failure, max_ulp), finding, others)
    else:
        finding = replace(finding, files=repro_writer(runner, failure)())
        finding = with_tracker(runner, finding, failure)
        if not entry.shipped:
            # A compiler would add a second to each entry of a long list, every night.
            eager = [other for other in others if not other.backend.compiles]
            finding = with_context(runner, eager, finding, Judge(failure.case, max_ulp))
    standing = entry.status_of(finding)
    larger = standing.status == Status.WORSE and entry.kind in (failure.kind, finding.kind)
    if larger and _varies(runner, failure, max_ulp):
        return Standing(Status.FLAKY, "its error differs from run to run", finding)
    return standing


def _replayed(entry: Entry, runner: Runner, max_ulp: float | None) -> Failure | Standing:
    """The failure of its case, or how the entry stands if there is none."""
    assert entry.case is not None
    judge = Judge(entry.case, max_ulp)
    routes = [Failure(outcome, entry.output) for outcome in check(runner, judge)]

    def shows(route: Failure) -> bool:
        """What is no failure shows only an entry that was written for it."""
        return route.failed or route.kind == entry.kind

    if any(route.kind.rank < entry.kind.rank for route in routes):
        runner.refresh()  # An earlier entry's case may have corrupted its memory.
        routes = [Failure(outcome, entry.output) for outcome in check(runner, judge)]
    own = next((f for f in routes if f.outcome.execution.route == entry.route), routes[0])
    failure = own if shows(own) else min(routes, key=lambda route: route.kind.rank)
    if shows(failure):
        return failure
    if own.kind.rank > Verdict.PASS.rank:
        return Standing(Status.NOT_RUN, f"its case is {own.kind} here")
    if (again := in_a_fresh_worker(runner, own, max_ulp)) is None or not shows(again):
        return _passed(entry, own, runner.description.version)
    # It has passed once, so it comes and goes.
    return Failure(replace(again.outcome, case=_repeated(again.case)), again.output)


def _as_stored(entry: Entry, runner: Runner, failure: Failure) -> Finding:
    stored = Cause(entry.cause, subject=entry.subject)
    # A fault that nobody has accepted is reported in full, with the evidence for its cause.
    trusted = entry.cause and entry.reason and fits(runner, failure, stored)
    diagnosis = Diagnosis(stored) if trusted else diagnose(runner, failure, entry.cause)
    examined = entry.covers != Scope.CASE
    triggers = triggers_named(failure.case, entry.triggers) if examined else None
    finding = replace(
        as_finding(runner, graded(failure, diagnosis), triggers, examined and entry.shrunk),
        saved=True,
        cause=diagnosis.cause,
        site="" if entry.cause else entry.subject,
        examined=examined or bool(diagnosis.cause),
    )
    if entry.severity == HIGH and examined and severity(finding) != HIGH:
        # Measuring it again would add a dozen cases to each entry of a long list, every night.
        return replace(finding, harm="it was measured so when it was first examined")
    return finding


def _varies(runner: Runner, failure: Failure, max_ulp: float | None) -> bool:
    """Whether it gives other values in another state, as when a kernel reads stray memory."""
    again = in_a_fresh_worker(runner, failure, max_ulp)
    if again is None or repr(again.comparison.worst) != repr(failure.comparison.worst):
        return True
    trial = Trial.of(runner, failure)
    if trial and any(unwritten_output(trial)):
        return True
    # Fresh workers are all alike, so leave other values in the memory that this one has freed.
    runner.execute(edits.with_plain_values(failure.case, 0) or failure.case)
    routes = (Failure(o, failure.output) for o in check(runner, Judge(failure.case, max_ulp)))
    return all(repr(f.comparison.worst) != repr(failure.comparison.worst) for f in routes)


def _repeated(case: Case) -> Case:
    return replace(case, repeats=max(case.repeats, FLAKY_REPEATS))


def _passed(entry: Entry, passed: Failure, version: str) -> Standing:
    run = passed.outcome.execution
    assert run.program is not None
    places = (
        (", ".join(sorted(entry.kernels)), ", ".join(sorted(run.kernels))),
        (entry.storage, run.program.storage),
        (entry.hardware, hardware_of(version)),
    )
    for then, now in places:
        if then and then.lower() != now.lower():
            return Standing(Status.NOT_RUN, f"its case passes on {now}, but it was seen on {then}")
    if entry.kind == passed.outcome.verdict == Verdict.WRONG:
        # A stray value may spoil one output tonight, and another tomorrow.
        return Standing(Status.NOT_RUN, f"its case is now wrong in {passed.outcome.output}")
    if entry.case and entry.case.repeats > 1 and entry.case.threads > 1:
        return Standing(Status.FLAKY, "it did not show this time; a race need not")
    return Standing(Status.FIXED, "its case passes on the same kernel")
