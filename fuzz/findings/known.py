"""Accepted faults: which findings an entry covers, and how it stands after a replay of its case."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ulpfuzz.checking import GLARING, Failure, check
from ulpfuzz.oracle.grading import lowest_mask
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import VARIANT_TRIGGERS, Axis, Trigger, triggers_named
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers.runner import Runner

from .causes import HIGH, Diagnosis, diagnose, fits
from .causes.cause import Cause
from .causes.memory import unwritten_output
from .causes.trial import Trial
from .evidence import FLAKY_REPEATS, as_finding, confirm, repro_of, with_context, with_tracker
from .examining import graded
from .finding import Finding
from .harm import with_harm
from .identity import canonical
from .severity import severity

_DATA = frozenset({"size", "values"})
_FAR_BEYOND_SLIGHT = 4 * GLARING
"""Budgets. The ceiling that `accept` gives a slight error stays below this."""


class Status(StrEnum):
    """In the order that reports list them."""

    NEW = "new"
    WORSE = "worse"
    FLAKY = "flaky"
    FIXED = "fixed"
    KNOWN = "known"
    NOT_RUN = "not run"

    @property
    def news(self) -> bool:
        """Whether it can fail a build."""
        return self in (Status.NEW, Status.WORSE)


def release_of(version: str) -> Version | None:
    """Of a backend's version text, such as "torch 2.13.0+cpu, AVX2". A kernel file has none."""
    found = re.search(r"\d+(\.\d+)+((a|b|rc|\.dev)\d+)*", version)
    return Version(found[0]) if found else None


def hardware_of(version: str) -> str:
    return version.partition(", ")[2]


def _was_extremal(finding: Finding) -> bool:
    """Whether it needs a mask or an overflow. Stored lists have accepted those as `extremal`."""
    worst = finding.comparison.worst
    if worst is None or finding.case.traced:
        return False
    overflows = finding.comparison.regraded and not math.isfinite(worst.actual)
    return overflows or lowest_mask(finding.case) < -math.sqrt(DTYPES["float32"].largest)


@dataclass(frozen=True)
class Entry:
    id: str
    backend: str
    op: str
    output: str
    kind: Verdict
    triggers: tuple[str, ...]
    reason: str
    url: str = ""
    versions: str = ""
    max_ulp: float = math.inf
    kernels: tuple[str, ...] = ()
    route: str = ""
    storage: str = ""
    hardware: str = ""
    fixed: bool = False
    """Whether it only stays as a regression test."""
    case: Case | None = None
    cause: str = ""
    subject: str = ""
    severity: str = ""
    max_error: float = math.inf
    """The ceiling as an absolute error, where the right value is too near 0 for ULPs."""
    shipped: bool = False

    @property
    def for_other_cases(self) -> "Entry":
        """Other values move the error of one cause by any factor, so its ceiling does not hold."""
        loose = self.cause and self.case
        return replace(self, max_ulp=math.inf, max_error=math.inf) if loose else self

    def lapse(self, version: str) -> str:
        """Why it accepts nothing in this version of its backend, if so."""
        if self.fixed:
            return "it was marked as fixed"
        release = release_of(version)
        if release and not SpecifierSet(self.versions).contains(release, prereleases=True):
            return f"it is accepted for {self.versions}, and this is {release}"
        return ""

    def names(
        self, place: tuple[str, str, str], triggers: Sequence[Trigger], cause: Cause | None
    ) -> bool:
        """Whether a fault has this entry's place, and its cause or else its triggers."""
        backend, op, output = place
        if (backend.lower(), op, output) != (self.backend.lower(), self.op, self.output):
            return False
        if self.cause:
            return bool(cause and cause.name == self.cause and self.subject in ("", cause.subject))
        triggers = [trigger for trigger in triggers if trigger.axis != Axis.VARIANT]
        own, theirs = (
            canonical(self.triggers) - VARIANT_TRIGGERS,
            canonical(t.key for t in triggers),
        )
        firm = canonical(t.key for t in triggers if t.axis not in (Axis.ARGUMENT, Axis.DATA))
        if self.kind == Verdict.IMPRECISE:
            # Any size, value or number may be what makes a rounding show.
            return firm <= own and all(key in theirs or "=" not in key for key in own)
        return own - _DATA == theirs - _DATA and (bool(own - _DATA) or theirs <= own)

    def describes(self, finding: Finding) -> bool:
        """Whether a finding is its fault, as far as that can be said without replaying its case."""
        graver = (self.kind, finding.kind) == (Verdict.IMPRECISE, Verdict.WRONG)
        alike = self.kind == finding.kind or graver or bool(self.cause)
        alike = alike or (self.kind == Verdict.EXTREMAL and _was_extremal(finding))
        alike = alike and (self.kind == Verdict.ADVISORY) == (finding.kind == Verdict.ADVISORY)
        return alike and self.names(finding.place, finding.triggers, finding.cause)

    def worsened(self, finding: Finding) -> str:
        """How a finding exceeds what was accepted, if it does."""
        worst = finding.comparison.worst
        kind = Verdict.EXTREMAL if _was_extremal(finding) else finding.comparison.judged
        if kind.rank < self.kind.rank:
            return f"it was accepted as {self.kind}"
        if finding.raw_ulps > self.max_ulp:
            near_zero = worst and worst.near_zero
            limit = f"an error of {self.max_ulp * worst.ulp:.2g}" if worst and near_zero else ""
            return f"it was accepted up to {limit or f'{self.max_ulp:g} ULP'}"
        if worst and worst.error > self.max_error:
            return f"it was accepted up to an error of {self.max_error:g}"
        return ""

    def status_of(self, finding: Finding) -> "Standing":
        """Of a finding that is this entry's fault."""
        if note := self.lapse(finding.version):
            return Standing(Status.NEW, note, finding)
        if note := self.worsened(finding):
            return Standing(Status.WORSE, note, finding)
        status = Status.FLAKY if finding.flaky else Status.KNOWN
        ceiling = math.inf if self._accepts_nonsense(finding) else self.max_ulp
        return Standing(status, finding=replace(finding, ceiling=ceiling))

    def _accepts_nonsense(self, finding: Finding) -> bool:
        """Then no other case is worse, even if stray memory makes its own look slight tonight."""
        if self.kind != Verdict.WRONG or (worst := finding.comparison.worst) is None:
            return False
        return self.max_ulp * worst.ulp > abs(worst.exact) / 2 + _FAR_BEYOND_SLIGHT * worst.budget


@dataclass(frozen=True)
class Standing:
    status: Status
    note: str = ""
    finding: Finding | None = None

    @classmethod
    def not_run(cls, why: str) -> "Standing":
        return cls(Status.NOT_RUN, why)


def recheck(
    entry: Entry, runner: Runner, runners: Sequence[Runner], max_ulp: float | None
) -> Standing:
    """Replay an entry's case. Its triggers are taken on trust, and it is not shrunk."""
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
    if not shows(failure):
        if own.kind.rank > Verdict.PASS.rank:
            return Standing.not_run(f"its case is {own.kind} here")
        if (again := confirm(runner, own, max_ulp)) is None or not shows(again):
            return _passed(entry, own, runner.description.version)
        # It has passed once, so it comes and goes.
        failure = Failure(replace(again.outcome, case=_repeated(again.case)), again.output)
    triggers = triggers_named(entry.case, entry.triggers)
    stored = Cause(entry.cause, subject=entry.subject)
    trusted = entry.cause and fits(runner, failure, stored)
    diagnosis = Diagnosis(stored) if trusted else diagnose(runner, failure, entry.cause)
    finding = as_finding(runner, graded(failure, diagnosis), triggers, shrunk=True)
    finding = replace(finding, files=repro_of(runner, failure), saved=True, cause=diagnosis.cause)
    finding = with_tracker(runner, finding, failure)
    # A compiler would add a second to each entry of a long list, every night.
    others = [r for r in runners if r is not runner and not r.backend.compiles]
    if entry.status_of(finding).status.news:
        finding = with_harm(runner, finding, failure)
    elif entry.severity == HIGH and severity(finding) != HIGH:
        # Measuring it again would add a dozen cases to each entry of a long list, every night.
        finding = replace(finding, harm="its entry in the known list says so")
    standing = entry.status_of(finding)
    if standing.status.news or not entry.shipped:
        standing = entry.status_of(finding := with_context(runner, others, finding, judge))
    larger = standing.status == Status.WORSE and entry.kind in (failure.kind, finding.kind)
    if larger and _varies(runner, failure, max_ulp):
        known = replace(finding, ceiling=math.inf)
        return Standing(Status.FLAKY, "its error differs from run to run", known)
    return standing


def _varies(runner: Runner, failure: Failure, max_ulp: float | None) -> bool:
    """Whether it gives other values in another state, as when a kernel reads stray memory."""
    again = confirm(runner, failure, max_ulp)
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
            return Standing.not_run(f"its case passes on {now}, but it was seen on {then}")
    if entry.kind == passed.outcome.verdict == Verdict.WRONG:
        # A stray value may spoil one output tonight, and another tomorrow.
        return Standing.not_run(f"its case is now wrong in {passed.outcome.output}")
    if entry.case and entry.case.repeats > 1 and entry.case.threads > 1:
        return Standing(Status.FLAKY, "it did not show this time; a race need not")
    return Standing(Status.FIXED, "its case passes on the same kernel")
