"""How much harm a finding does."""

import math
from collections.abc import Collection
from dataclasses import replace

from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import FAIL_BY_DEFAULT, Verdict
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.strategies.dtypes import DTYPES

from .causes import HIGH, LOW, MEDIUM, SEVERITIES, SHARED, Diagnosis
from .causes.cause import Cause, Severity
from .causes.sums import PARTIAL_SUMS
from .finding import Finding

MOST_BITS = 0.5
_BY_KIND = {
    **dict.fromkeys((Verdict.CRASH, Verdict.HANG, Verdict.MEMORY, Verdict.WRONG), HIGH),
    **dict.fromkeys((Verdict.IMPRECISE, Verdict.ADVISORY), LOW),
}


def by_kind(kind: str) -> Severity:
    """Where nothing but the verdict is known."""
    return _BY_KIND.get(Verdict(kind), MEDIUM)


def severity_of(cause: Cause) -> Severity:
    """On ordinary values."""
    return MEDIUM if cause.subject == PARTIAL_SUMS else SEVERITIES.get(cause.name, HIGH)


def bits_lost(failure: Failure | Finding) -> float:
    """The share of the worst element's bits that are wrong beyond its budget."""
    if failure.comparison.worst is None or failure.comparison.excess <= 1:
        return 0
    precision = DTYPES[failure.case.outputs[failure.output].dtype].precision
    return min(math.log2(failure.comparison.excess) / precision, 1)


def may_be_regraded(failure: Failure) -> bool:
    return failure.kind == Verdict.IMPRECISE and bits_lost(failure) > MOST_BITS


def graded(failure: Failure, diagnosis: Diagnosis) -> Failure:
    """A failure that no cause of precision explains, and that has lost most bits, is wrong."""
    rounds = diagnosis.cause.name in SHARED if diagnosis.cause else not diagnosis.tried
    if rounds or not may_be_regraded(failure):
        return failure
    wrong = replace(failure.comparison, verdict=Verdict.WRONG, regraded=True)
    comparisons = {**failure.outcome.comparisons, failure.output: wrong}
    return Failure(replace(failure.outcome, comparisons=comparisons), failure.output)


def _extreme(finding: Finding) -> bool:
    """Whether it needs values that a real model seldom has."""
    limit = DTYPES["float32"].largest ** 0.25
    peaks = [t.magnitude for t in finding.case.operands.values() if DTYPES[t.dtype].floating]
    unusual = any(not peak < limit or 0 < peak < 1 / limit for peak in peaks)
    scalars = [abs(own) for own in finding.case.changed_params.values() if type(own) is float]
    if finding.case.snippet and any(own >= limit or 0 < own < 1 / limit for own in scalars):
        return True
    needed = "values" in finding.keys(Axis.DATA) or bool(finding.cause and not finding.examined)
    return finding.kind == Verdict.EXTREMAL or (unusual and needed)


def severity(finding: Finding) -> Severity:
    if finding.harm:
        return HIGH
    if finding.comparison.worst is None or finding.kind == Verdict.ADVISORY:
        return by_kind(finding.kind)
    lost, floating = bits_lost(finding), DTYPES[finding.case.outputs[finding.output].dtype].floating
    if finding.cause:
        found = severity_of(finding.cause)
    elif lost > MOST_BITS:
        found = HIGH
    else:
        found = MEDIUM if lost > MOST_BITS / 2 or not floating else LOW
    return MEDIUM if found == HIGH and _extreme(finding) else found


def fails_on(chosen: Collection[str], kind: str, grade: str | None) -> bool:
    """Whether `--fail-on` has the kind, or the severity or a milder one.

    The default kinds imply `high`, since a fault may show first on extreme values.
    """
    if set(FAIL_BY_DEFAULT) <= set(chosen):
        chosen = [*chosen, HIGH]
    rank = Severity(grade or by_kind(kind)).rank
    return kind in chosen or any(own in chosen and rank <= own.rank for own in Severity)


def fails_by_default(finding: Finding) -> bool:
    return fails_on(FAIL_BY_DEFAULT, finding.kind, severity(finding))


def merit(finding: Finding) -> tuple[object, ...]:
    """Lower is the better example of a fault: the gravest, the best shown, the plainest."""
    harm = not fails_by_default(finding), severity(finding).rank
    unfinished = not finding.reproduced, not finding.shrunk, not finding.searched
    slight = finding.kind == Verdict.WRONG and not finding.glaring
    triggers = sum(trigger.axis != Axis.VARIANT for trigger in finding.triggers)
    return *harm, *unfinished, slight, triggers, max(finding.case.size, 4).bit_length()
