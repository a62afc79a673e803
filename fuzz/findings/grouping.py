"""Sorting failures under findings before they are shrunk, and choosing a finding's example."""

import re
from collections.abc import Collection

from ulpfuzz.checking import Failure, gist
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Feature, data_features, features
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .finding import NARROW, Finding
from .identity import canonical


def shared_triggers(
    failure: Failure | Finding, finding: Finding, strided: Collection[str] = ()
) -> list[list[Feature]] | None:
    """For each trigger of a finding, an unshrunk failure's features of that sort.

    None if the failure lacks one, and so is not that finding. `strided` names the inputs, beside
    the finding's own, whose layout is known to cause it.
    """
    if (failure.output, failure.kind) != (finding.output, finding.kind):
        return None
    if failure.kind == Verdict.ERROR:
        return [] if gist(failure.comparison.problem) == gist(finding.comparison.problem) else None
    if failure.kind == Verdict.WRONG and failure.glaring != finding.glaring:
        return None  # A slight error beside a glaring one is worth shrinking to find out.
    rounding = finding.kind == Verdict.IMPRECISE
    present = features(failure.case) + ([] if rounding else data_features(failure.case))
    shared = []
    for trigger in finding.triggers:
        if trigger.axis == Axis.VARIANT:
            continue
        if trigger.name == "route" or (rounding and trigger.axis in (Axis.DATA, Axis.ARGUMENT)):
            continue
        # Shrinking makes layouts and storages plainer, so any of them may stand for the finding's.
        exact = trigger.axis != Axis.PATH or trigger.name == "non-finite"
        alike = [
            f
            for f in present
            if f.trigger.name == trigger.name and (not exact or f.trigger.key == trigger.key)
        ]
        if trigger.name == "layout":
            alike = [f for f in alike if f.subject == trigger.detail or f.subject in strided]
        if not alike:
            return None
        shared.append(alike)
    return shared


def cause(finding: Finding) -> str:
    """A name that findings share when one cause is likely: across ranks, outputs and dtypes."""
    kin = re.sub(r"\dd$", "", finding.case.op)
    if finding.kind == Verdict.IMPRECISE and NARROW in finding.keys(Axis.DTYPE):
        return f"{finding.backend} rounds to 16 bits within {finding.case.spec.family} ops"
    keys = sorted(canonical(finding.keys(Axis.PATH, Axis.MODE)))
    return " ".join([finding.backend, kin, finding.kind, *keys])


def better(a: Finding, b: Finding) -> bool:
    """Whether `a` should replace `b` as the example of a fault that both show."""
    if b.ceiling is not None:
        # Other values move an error by any factor. It is news if it turns wrong, or glaring.
        glares = a.glaring and not b.glaring and a.case.dtype == b.case.dtype
        worse = a.kind == Verdict.WRONG and (glares or b.kind.rank > a.kind.rank)
        return (worse and a.error_ulps > b.ceiling) or (a.kind == Verdict.CRASH != b.kind)

    def cost(finding: Finding) -> tuple[object, ...]:
        case, slight = finding.case, finding.kind == Verdict.WRONG and not finding.glaring
        unfinished = not finding.shrunk, not finding.searched
        flaws = not finding.reproduced, finding.kind.rank, slight, *unfinished
        # A strided parameter is a likelier sight in a real model than a strided buffer.
        obscure = sum(t.detail in case.spec.without_gradient for t in finding.triggers)
        return (
            *flaws,
            obscure,
            sum(t.axis != Axis.VARIANT for t in finding.triggers),
            max(case.size, 4).bit_length(),
        )

    return cost(a) < cost(b)


def flags(case: Case) -> frozenset[str]:
    modes = (f.trigger.key for f in features(case) if f.trigger.axis == Axis.MODE)
    return frozenset(modes) - {"gradients"}


def bucket(failure: Failure, fine: bool) -> tuple[object, ...]:
    """Failures in one bucket are probably one fault."""
    case = failure.case
    firm = [f for f in features(case) if f.trigger.axis in (Axis.PATH, Axis.MODE)]
    paths = frozenset(f.trigger.name + f.subject for f in firm)
    coarse = case.op, failure.output, failure.kind, failure.glaring, DTYPES[case.dtype].narrow
    if not fine:
        return *coarse, paths - {"gradients", "keepdim"}
    source = next(iter(case.inputs.values())).data
    return *coarse, case.size.bit_length() // 4, getattr(source, "distribution", None)
