"""When two failures count as the same.

A signature sorts raw failures into buckets. A key names one row of a report, and a group is the
rows that one fix would mend. None of them runs a backend.
"""

import hashlib
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from ulpfuzz.backends import VARIANT_TRIGGERS
from ulpfuzz.checking import Failure, gist
from ulpfuzz.oracle.grading import is_ordinary
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import EARLIER_CALLS, Axis, features
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.dtypes import DTYPES

from .causes import HIGH, SHARED
from .finding import Finding
from .harm import evident_harm, is_ruined
from .severity import severity

_SPELLINGS = {"channels_last": "permuted", "bilinear": "linear", "trilinear": "linear"}
"""Names that depend on the rank in which a fault was found."""
_FLAGS = {"tangents", "second_tangents", "out", "in_place", "deterministic", "empty axis"}
_OF_VALUES = Verdict.WRONG, Verdict.IMPRECISE, Verdict.EXTREMAL


def canonical(keys: Iterable[str]) -> frozenset[str]:
    parts = (key.lower().rpartition("=") for key in keys)
    return frozenset(name + sign + _SPELLINGS.get(value, value) for name, sign, value in parts)


def paths(keys: Iterable[str]) -> frozenset[str]:
    """The triggers that choose a code path: layouts, storage, special values, flags and modes.

    Which layout, special value or sparse operand shows a fault is a matter of luck.
    """
    found = set()
    for key in canonical(keys):
        name, _, value = key.partition("=")
        if name.endswith(".storage"):
            found.add("coo" if value == "coo" else "compressed")
        elif name in ("layout", "non-finite"):
            found.add(name)
        elif key in (*_FLAGS, EARLIER_CALLS) or (value and name not in ("dtype", "route")):
            found.add(key)
    return frozenset(found)


def message_of(kind: str, problem: str) -> str:
    """What tells two exceptions apart, or a wrong shape from wrong values."""
    if kind == Verdict.ERROR:
        return gist(problem)
    return problem.split()[0] if problem.startswith(("shape", "dtype", "returned")) else ""


class Signature(NamedTuple):
    """Failures that share one are probably one fault, so only a few of them are examined."""

    backend: str
    op: str
    output: str
    kind: Verdict
    symptom: str
    width: str
    grave: bool
    """Whether it does great harm on values that a real model could have."""
    base: str
    """A base of the backend that fails in the same way."""
    paths: frozenset[str]


def is_grave(failure: Failure, traits: frozenset[str]) -> bool:
    if failure.kind.rank < Verdict.WRONG.rank or evident_harm(failure, traits):
        return True
    if failure.kind == Verdict.WRONG and failure.glaring:
        return is_ordinary(failure.case)
    return failure.kind == Verdict.IMPRECISE and is_ruined(failure, traits)


def _width(case: Case) -> str:
    """Where an op promotes, a fault of one pair of dtypes must not hide that of another."""
    operands = case.operands.values() if case.spec.promotes else ()
    dtypes = (DTYPES[name] for name in {case.dtype, *(tensor.dtype for tensor in operands)})
    widths = {"16-bit" if own.narrow else own.name if own.floating else "integer" for own in dtypes}
    return " ".join(sorted(widths))


def signature(backend: str, failure: Failure, traits: frozenset[str], base: str = "") -> Signature:
    case, comparison, kind = failure.case, failure.comparison, failure.kind
    width, grave = _width(case), is_grave(failure, traits)
    symptom = comparison.cause or message_of(kind, comparison.problem)
    firm = (f.trigger.key for f in features(case) if f.trigger.axis in (Axis.PATH, Axis.MODE))
    # A rounding shows on every path, and a message says more than the path does.
    anywhere = kind in (Verdict.IMPRECISE, Verdict.ADVISORY, Verdict.ERROR, Verdict.HANG)
    taken = frozenset() if anywhere else paths(firm) - {"keepdim=true", "deterministic"}
    # Nearly every drawn graph is one of a kind, and what is mild in it comes from its ops.
    drawn = case.spec.graph and not (case.of_kernel or (case.snippet and "+" not in case.op))
    op = CHAIN if drawn and not (grave and not anywhere) else case.op
    output = failure.output if op != CHAIN else failure.output.partition("_")[0]
    return Signature(backend, op, output, kind, symptom, width, grave, base, taken)


def nature(
    kind: str, message: str, triggers: Iterable[str], cause: str | None, subject: str | None
) -> tuple[str, ...]:
    """What sets a fault apart in its kernel: its cause, or else its symptom and firmest triggers.

    On a path of its own, a fault shows with many arguments, sizes and values, given some luck.
    Arguments likewise stand in for sizes, and sizes for values.
    """
    if cause:
        return cause, subject or ""
    if kind == Verdict.ERROR:
        return "raises", message
    # One formula gives a second derivative, whether forward mode follows backward or itself.
    keys = frozenset(k.replace("second_tangents", "tangents") for k in canonical(triggers))
    keys -= VARIANT_TRIGGERS
    always = {key for key in keys if key == "gradients" or key.startswith("dtype=")}
    arguments = keys - always - {"size", "values"}
    firmest = paths(keys) or arguments or keys & {"size"} or keys & {"values"}
    symptom = message or ("wrong" if kind in _OF_VALUES else kind)
    return str(symptom), *sorted(always | firmest), subject or ""


def nature_of(finding: Finding) -> tuple[str, ...]:
    if not (finding.examined or finding.cause):
        return "not examined", finding.output, finding.kind.value, severity(finding).value
    message = message_of(finding.kind, finding.comparison.problem)
    triggers = (trigger.key for trigger in finding.triggers)
    cause = finding.cause.name if finding.cause else None
    return nature(finding.kind, message, triggers, cause, finding.subject)


def _shared(finding: Finding) -> list[str]:
    return ["like its base"] if finding.base else []


def key(finding: Finding) -> tuple[str, ...]:
    return *finding.place, *nature_of(finding), *_shared(finding)


def label(finding: Finding) -> str:
    """The id of a new finding, which is alike in every run that finds the fault."""
    digest = hashlib.sha1(repr(key(finding)[2:]).encode()).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_.-]', '_', finding.backend)}-{finding.case.op}-{digest[:4]}"


@cache
def kernel_of(op: str, kind: str = "") -> str:
    """The op in any rank. An exception in a graph comes from the optimiser, whatever its ops."""
    return (
        "graphs"
        if "+" in op and kind == Verdict.ERROR
        else re.sub(r"\dd\b|^nn.functional.", "", op)
    )


def is_trait(finding: Finding) -> bool:
    """Whether it is only the backend's way of computing, which its other ops may share."""
    return bool(finding.cause and finding.cause.name in SHARED) and severity(finding) != HIGH


def group(finding: Finding) -> str:
    kernel = "" if is_trait(finding) else kernel_of(finding.case.op, finding.kind)
    return " ".join(filter(None, (finding.backend, kernel, *nature_of(finding), *_shared(finding))))
