"""Which findings are one fault, and which faults one fix would mend."""

import hashlib
import re
from collections.abc import Iterable

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.checking import gist
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Trigger

from .causes import SHARED
from .finding import Finding

_CALL_FORMS = {"tangents", "second_tangents", "out", "out=input", "in_place"}
_SPELLINGS = {"channels_last": "permuted", "bilinear": "linear", "trilinear": "linear"}
"""Names that depend on the rank in which a fault was found."""


def canonical(keys: Iterable[str]) -> frozenset[str]:
    parts = (key.lower().rpartition("=") for key in keys)
    return frozenset(name + sign + _SPELLINGS.get(value, value) for name, sign, value in parts)


def _path(trigger: Trigger) -> str:
    """Which layout, special value or sparse operand shows a fault is a matter of luck."""
    if trigger.name.endswith(".storage"):
        return "coo" if trigger.value == "coo" else "compressed"
    return trigger.name if trigger.axis == Axis.PATH else trigger.key


def _firm(finding: Finding, *axes: Axis) -> tuple[str, ...]:
    return tuple(sorted(canonical(_path(t) for t in finding.triggers if t.axis in axes)))


def _kin(finding: Finding, cause: str) -> str:
    """A step in too narrow a dtype rounds on some values, and overflows on others."""
    overflows = cause == "intermediate_overflow" and finding.case.dtype == "float16"
    mixed = cause == "float32_in_float64" and "mixed dtypes" in finding.keys(Axis.ARGUMENT)
    return "narrow_intermediates" if overflows or mixed else cause


def key(finding: Finding) -> tuple[object, ...]:
    """Its cause identifies a finding. Without one, its symptom and its triggers do."""
    comparison = finding.comparison
    if finding.cause:
        return *finding.place, _kin(finding, finding.cause.name), finding.cause.subject
    if finding.kind == Verdict.ERROR:
        return *finding.place, finding.kind, gist(comparison.problem)
    if comparison.worst:
        symptom = "values"
    else:
        symptom = comparison.problem.split()[0] if finding.kind == Verdict.WRONG else finding.kind
    return *finding.place, symptom, _firm(finding, Axis.DTYPE, Axis.PATH, Axis.MODE)


def same_fault(a: Finding, b: Finding) -> bool:
    """As far as two findings themselves can say. `links.linked` asks the backend too."""
    if a.cause and b.cause and (a.place, a.cause.key) == (b.place, b.cause.key):
        return True
    if key(a) != key(b):
        return False
    if a.cause:
        # Causes that are only akin. In a framework, either example would hide the other.
        return a.backend not in BUILT_IN or a.ceiling is not None or b.ceiling is not None
    if a.kind == Verdict.ERROR:
        return True
    # One number or optional input can often stand in for another, where a flag cannot.
    first, second = (finding.keys(Axis.ARGUMENT) for finding in (a, b))
    located = (first and second) or a.keys(Axis.PATH, Axis.MODE)
    return first == second or (bool(located) and (first <= second or second <= first))


def label(finding: Finding) -> str:
    """The id of a new finding, which is alike in every run that finds the fault."""
    digest = hashlib.sha1(repr(tuple(map(str, key(finding)[2:]))).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', finding.backend)}-{finding.case.op}-{digest[:4]}"


def group(finding: Finding) -> str:
    """A way of computing is one group in a backend. Any other fault groups by kernel."""
    cause = finding.cause
    if cause and cause.name in SHARED:
        return f"{finding.backend} {cause.name}"
    if finding.kind == Verdict.ERROR and finding.case.spec.graph and not finding.case.traced:
        return f"{finding.backend} raises {gist(finding.comparison.problem)[:60]}"
    kernel = re.sub(r"\dd\b", "", finding.case.op)
    forms = sorted(finding.keys(Axis.MODE) & _CALL_FORMS)
    what = cause.key if cause else (*_firm(finding, Axis.PATH), *forms)
    return " ".join([finding.backend, kernel, *filter(None, what)])
