"""Accepted faults: which findings an entry covers, and which are worse than it allows."""

import hashlib
import math
import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache, lru_cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ulpfuzz.backends import VARIANT_TRIGGERS
from ulpfuzz.checking import Failure
from ulpfuzz.oracle.grading import lowest_mask
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, features
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.casefile import to_line
from ulpfuzz.strategies.dtypes import DTYPES

from .causes import HIGH
from .finding import Finding, failing_share
from .identity import canonical, is_trait, kernel_of, message_of, nature, nature_of, paths
from .severity import by_kind, severity

_DATA = frozenset({"size", "values"})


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


class Scope(StrEnum):
    """Where an entry accepts its fault."""

    CASE = "case"
    OUTPUT = "output"
    KERNEL = "kernel"
    """In each rank and output of its op, and of its further `ops`."""
    TRAIT = "trait"
    """In every op of its backend."""


@dataclass(frozen=True)
class Standing:
    status: Status
    note: str = ""
    finding: Finding | None = None


def scope_of(finding: Finding) -> Scope:
    """The widest that is known to be one fault."""
    if finding.cause:
        return Scope.TRAIT if is_trait(finding) else Scope.KERNEL
    return Scope.KERNEL if finding.searched else Scope.OUTPUT if finding.examined else Scope.CASE


@lru_cache(16)
def fingerprint(case: Case) -> str:
    return hashlib.sha1(to_line(case).encode()).hexdigest()[:10]


@cache
def release_of(version: str) -> Version | None:
    """Of a backend's version text, such as "torch 2.13.0+cpu, AVX2". A kernel file has none."""
    found = re.search(r"\d+(\.\d+)+((a|b|rc|\.dev)\d+)*", version)
    return Version(found[0]) if found else None


def hardware_of(version: str) -> str:
    return version.partition(", ")[2]


@lru_cache(16)  # One failure is held against each entry of its kernel.
def _features_of(case: Case) -> frozenset[str]:
    return canonical(feature.trigger.key for feature in features(case))


@cache
def _admits(versions: str, release: Version) -> bool:
    return SpecifierSet(versions).contains(release, prereleases=True)


def _was_extremal(finding: Finding) -> bool:
    """Whether it needs a mask or an overflow. Stored lists have accepted those as `extremal`."""
    worst = finding.comparison.worst
    if worst is None or finding.case.of_kernel:
        return False
    overflows = finding.comparison.regraded and not math.isfinite(worst.actual)
    return overflows or lowest_mask(finding.case) < -math.sqrt(DTYPES["float32"].largest)


@dataclass(frozen=True)
class Entry:
    """A table of a known list, or a fault of a history. See docs/reference/known-lists.md."""

    id: str
    backend: str
    op: str
    output: str
    kind: Verdict
    triggers: tuple[str, ...]
    reason: str
    url: str = ""
    versions: str = ""
    covers: Scope = Scope.OUTPUT
    ops: tuple[str, ...] = ()
    spoils: tuple[str, ...] = ()
    also_fails: tuple[str, ...] = ()
    cause: str = ""
    subject: str = ""
    message: str = ""
    severity: str = ""
    max_ulp: float = math.inf
    max_error: float = math.inf
    min_size: float = 0
    max_failing: float = math.inf
    max_share: float = math.inf
    max_rate: float = math.inf
    kernels: tuple[str, ...] = ()
    route: str = ""
    storage: str = ""
    hardware: str = ""
    fixed: bool = False
    base_fails: bool = False
    case: Case | None = None
    shipped: bool = False
    shrunk: bool = True
    shown: bool = False
    """Whether its case has shown its fault in this run."""

    @classmethod
    def of(cls, id: str, finding: Finding) -> "Entry":
        """It has no reason, since nobody has accepted it."""
        return cls(
            id,
            *finding.place,
            finding.kind,
            tuple(trigger.key for trigger in finding.triggers),
            reason="",
            covers=scope_of(finding),
            cause=finding.cause.name if finding.cause else "",
            subject=finding.subject,
            message=message_of(finding.kind, finding.comparison.problem),
            severity=severity(finding),
            kernels=finding.kernels,
            route=finding.route,
            storage=finding.storage,
            hardware=hardware_of(finding.version),
            base_fails=bool(finding.base),
            case=finding.case,
            shrunk=finding.shrunk,
        )

    def having_shown(self, finding: Finding) -> "Entry":
        """With what its case has shown, where the entry itself does not say."""
        if self.kind == Verdict.CRASH != finding.kind:
            return self  # Corrupt memory has another symptom each time.
        seen = Entry.of(self.id, finding)
        named = self if self.cause or not seen.cause else seen
        return replace(
            self,
            cause=named.cause,
            subject=named.subject,
            message=self.message or seen.message,
            severity=HIGH if seen.high and self.covers != Scope.TRAIT else self.severity,
            shown=True,
        )

    @property
    def high(self) -> bool:
        return self.covers != Scope.TRAIT and (self.severity or by_kind(self.kind)) == HIGH

    def reaches(self, backend: str, op: str, output: str | None = None) -> bool:
        if backend.lower() != self.backend.lower():
            return False
        if self.covers == Scope.KERNEL:
            own = (kernel_of(name, self.kind) for name in (self.op, *self.ops))
            return kernel_of(op, self.kind) in own
        return self.covers == Scope.TRAIT or (op == self.op and output in (None, self.output))

    def bears_on(self, backend: str, base: str, op: str, output: str | None = None) -> bool:
        """As `reaches`, for a failure that the backend may share with a `base`."""
        own = self.reaches(backend, op, output) and (bool(base) or not self.base_fails)
        return own or (bool(base) and self.reaches(base, op, output))

    def is_in_place_of(self, finding: Finding) -> bool:
        return self.reaches(*finding.place) and (self.op, self.output) == finding.place[1:]

    def is_case_of(self, finding: Finding) -> bool:
        return (self.case, self.output) == (finding.case, finding.output)

    def is_fault_of(self, finding: Finding) -> bool:
        if not self.bears_on(finding.backend, finding.base, *finding.place[1:]):
            return False
        if self.is_case_of(finding) and (self.covers == Scope.CASE or not self.shown):
            return True
        advisory = (self.kind == Verdict.ADVISORY) != (finding.kind == Verdict.ADVISORY)
        if advisory or not (finding.examined or self.cause):
            return False
        if self.cause:
            named = finding.cause and finding.cause.name == self.cause
            return bool(named) and self.subject in ("", finding.subject)
        own = nature(self.kind, self.message, self.triggers, "", self.subject)
        if self.covers != Scope.OUTPUT or self.shown:
            return self.covers != Scope.CASE and own == nature_of(finding)
        return self._describes(finding)

    def lists(self, finding: Finding) -> bool:
        """Whether the accepted run had reported this very failure beside one of its findings.

        Or it would have, had it tried this release of the backend on that case.
        """
        kinds = finding.kind, finding.comparison.judged  # Examining may have regraded it.
        endings = tuple(f" {finding.backend} {finding.output} {kind}" for kind in kinds)
        endings += (f" untried {finding.backend} {release_of(finding.version)}",)
        alike = [own for own in self.also_fails if own.endswith(endings) and not self.fixed]
        return any(own.startswith(fingerprint(finding.case)) for own in alike)

    def _describes(self, finding: Finding) -> bool:
        """Going by its kind and its triggers, which may have been written by hand."""
        graver = (self.kind, finding.kind) == (Verdict.IMPRECISE, Verdict.WRONG)
        masked = self.kind == Verdict.EXTREMAL and _was_extremal(finding)
        if not (self.kind == finding.kind or graver or masked):
            return False
        own = canonical(self.triggers) - VARIANT_TRIGGERS
        theirs = canonical(trigger.key for trigger in finding.triggers) - VARIANT_TRIGGERS
        if self.kind == Verdict.IMPRECISE:
            # Any size, value or number may be what makes a rounding show.
            firm = canonical(finding.keys(Axis.DTYPE, Axis.PATH, Axis.MODE))
            return firm <= own and all(key in theirs or "=" not in key for key in own)
        return own - _DATA == theirs - _DATA and (bool(own - _DATA) or theirs <= own)

    def resembles(self, failure: Failure | Finding, backend: str, base: str, grave: bool) -> bool:
        """Whether a failure that has not been examined has all that this fault needs."""
        case, comparison = failure.case, failure.comparison
        if not self.bears_on(backend, base, case.op, failure.output) or (grave and not self.high):
            return False
        if self.covers == Scope.TRAIT:
            seen = case.op in (self.op, *self.ops) and comparison.worst is not None
            seen &= DTYPES[case.dtype].narrow or "dtype=16-bit" not in self.triggers
            return seen and (self.kind == Verdict.ADVISORY) == (failure.kind == Verdict.ADVISORY)
        message = message_of(failure.kind, comparison.problem)
        symptoms = (
            nature(*own, (), "", "") for own in ((self.kind, self.message), (failure.kind, message))
        )
        if len(set(symptoms)) > 1:
            return False
        present, needed = _features_of(case), canonical(self.triggers)
        always = {key for key in needed if key.startswith(("dtype=", "gradients"))}
        return always <= present and paths(needed) <= paths(present)

    def exceeded_by(self, failure: Failure | Finding) -> str:
        """How another case is far smaller or far worse than those that were accepted, if it is."""
        size, failing = failure.case.size, failure.comparison.failures
        if size < self.min_size:
            return f"it was accepted from {self.min_size:,.0f} elements on, and fails on {size:,}"
        if failing > self.max_failing and failing_share(failure) > self.max_share:
            return (
                f"it was accepted for {self.max_failing:,.0f} wrong elements, and has {failing:,}"
            )
        return ""

    def lapse(self, version: str) -> str:
        """Why it accepts nothing in this version of its backend, if so."""
        if self.fixed:
            return "it was marked as fixed"
        release = release_of(version)
        if release and not _admits(self.versions, release):
            return f"it is accepted for {self.versions}, and this is {release}"
        return ""

    def _above_the_ceiling(self, finding: Finding) -> str:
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

    def _worsened(self, finding: Finding) -> str:
        if self.base_fails and not finding.base:
            return "it was accepted as a fault of its base, which now passes"
        # Other values move an error by any factor, so the ceiling holds only for its own case.
        if self.case is None or self.is_case_of(finding):
            return self._above_the_ceiling(finding)
        masked = self.kind == Verdict.EXTREMAL and _was_extremal(finding)
        if severity(finding) == HIGH and not (self.high or masked):
            return f"it was accepted as {self.severity or self.kind}, and is high"
        return self.exceeded_by(finding)

    def status_of(self, finding: Finding) -> Standing:
        """Of a finding that is this entry's fault."""
        if note := self.lapse(finding.version):
            return Standing(Status.NEW, note, finding)
        if note := self._worsened(finding):
            return Standing(Status.WORSE, note, finding)
        return Standing(Status.FLAKY if finding.flaky else Status.KNOWN, finding=finding)
