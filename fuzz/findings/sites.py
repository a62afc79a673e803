"""Telling apart two faults of one op that need nothing but certain values."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.keeper import OutOfTime

from .finding import Finding
from .identity import key

_BLENDS = 7
_BARELY = 16
"""Budgets. An error below this comes and goes with the last bits of an argument."""


def neighbourhood(comparison: Comparison) -> str:
    """Roughly where the right value of the worst element lies."""
    exact = comparison.worst.exact if comparison.worst else 0
    if not (exact and math.isfinite(exact)):
        return f"near {abs(exact):g}"
    return f"near {math.copysign(8.0 ** ((math.frexp(exact)[1] - 1) // 3), exact):.0e}"


def _apart(problem: Problem, finding: Finding, other: Finding) -> bool:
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


def with_site(problem: Problem, finding: Finding, earlier: Sequence[Finding]) -> Finding:
    """It shares the site of an earlier finding, unless right results lie between their values."""
    alike = (old for old in earlier if key(replace(old, site="")) == key(finding))
    rivals = [old for old in alike if old.needs_only_values and finding.needs_only_values]
    with suppress(OutOfTime):
        for old in rivals:
            if not _apart(problem, finding, old):
                return replace(finding, site=old.site)
        return replace(finding, site=neighbourhood(finding.comparison)) if rivals else finding
    return finding
