"""Tying a failure that has no cause to an earlier finding, or telling the two apart."""

import math

import numpy as np

from ulpfuzz.checking import Failure, gist
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.shrinking.features import Axis, Feature, data_features, features
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import Array

from .causes import fits, vaguer
from .finding import Finding
from .identity import same_fault

_BLENDS = 7
_BARELY = 16
"""Budgets. An error below this comes and goes with the last bits of an argument."""


def shared_triggers(failure: Failure | Finding, finding: Finding) -> list[list[Feature]] | None:
    """For each trigger of a finding, an unshrunk failure's features of that sort.

    None if the failure lacks one, and so is not that finding.
    """
    kind = failure.comparison.judged
    if (failure.output, kind) != (finding.output, finding.comparison.judged):
        return None
    if kind == Verdict.ERROR:
        return [] if gist(failure.comparison.problem) == gist(finding.comparison.problem) else None
    if kind == Verdict.WRONG and failure.glaring != finding.glaring:
        return None  # A slight error beside a glaring one is worth shrinking to find out.
    rounding = kind == Verdict.IMPRECISE
    present = features(failure.case) + ([] if rounding else data_features(failure.case))
    shared = []
    for trigger in finding.triggers:
        if trigger.axis == Axis.VARIANT:
            continue
        if trigger.name == "route" or (rounding and trigger.axis in (Axis.DATA, Axis.ARGUMENT)):
            continue
        # Shrinking makes layouts and storages plainer, so any of them may stand for the finding's.
        exact = trigger.axis != Axis.PATH
        alike = [
            f
            for f in present
            if f.trigger.name == trigger.name and (not exact or f.trigger.key == trigger.key)
        ]
        if not alike:
            return None
        shared.append(alike)
    return shared


def neighbourhood(comparison: Comparison) -> object:
    """Roughly where the right value of the worst element lies."""
    exact = comparison.worst.exact if comparison.worst else 0
    return (
        (exact > 0, math.frexp(exact)[1] // 3)
        if exact and math.isfinite(exact)
        else str(abs(exact))
    )


def _apart_in_value(problem: Problem, finding: Finding, other: Finding) -> bool:
    """Whether two failures of one config have right results between them.

    The two ends of the range are one fault, and so are a failure and its mirror image.
    """
    pair, a, b = (finding, other), finding.case, other.case
    if a.config != b.config or a.size != len(a.inputs):
        return False
    if all(f.comparison.excess < _BARELY for f in pair):
        return False

    def clear(values: dict[str, Array]) -> bool:
        case = edits.with_numbers(a, values)
        routes = problem.routes(case) if case else []
        # A slight error comes and goes with the rounding, and leaves results near their budget.
        return bool(routes) and all(
            f.kind == Verdict.PASS and (not slight or problem.gone(f)) for f in routes
        )

    slight = not (finding.glaring or other.glaring)
    start, end = ({name: edits.numbers(t) for name, t in c.tensors.items()} for c in (a, b))
    mirrored = {name: np.copysign(values, end[name]) for name, values in start.items()}
    if problem.failing(edits.with_numbers(a, mirrored), may_change=False):
        start = mirrored
    right = sum(
        clear({k: np.sinh(np.arcsinh(start[k]) * t + np.arcsinh(end[k]) * (1 - t)) for k in end})
        for t in np.linspace(0, 1, _BLENDS + 2)[1:-1]
    )
    return right > (_BLENDS // 2 + 1 if slight else 1)


def linked(problem: Problem, finding: Finding, old: Finding) -> bool:
    """Whether the shrunk failure of a problem is an old finding's fault.

    Each trigger is the result of an experiment: without it, the failure vanished.
    """
    if old.place != finding.place:
        return False
    if (
        old.cause
        and vaguer(finding.cause, old.cause)
        and fits(problem.runner, problem.best, old.cause, lenient=not finding.cause)
    ):
        return True
    if finding.cause and old.ceiling is None and vaguer(old.cause, finding.cause):
        # The old case may be one on which the experiment could not work.
        routes = (route for route in problem.routes(old.case) if route.kind.reported)
        if any(fits(problem.runner, route, finding.cause) for route in routes):
            return True
    if old.cause and not finding.cause:
        # A kernel that misreads a layout may also read memory that nothing can predict.
        layouts = (any(t.name == "layout" for t in f.triggers) for f in (finding, old))
        return old.cause.name == "ignored_strides" and all(layouts)
    if not same_fault(finding, old):
        return False
    # On a path of its own, a fault shows at any size and on any values, given some luck.
    if finding.cause or finding.comparison.worst is None or finding.keys(Axis.PATH):
        return True
    needs, needed = (f.keys(Axis.DATA) for f in (finding, old))
    if "size" in needs | needed:
        slight = max(f.comparison.excess for f in (finding, old)) < _BARELY
        return slight or "size" in needs & needed or bool(finding.keys(Axis.MODE) - {"gradients"})
    if needs != needed:
        return bool(finding.keys(Axis.ARGUMENT)) or not (finding.glaring or old.glaring)
    return not needs or not _apart_in_value(problem, finding, old)
