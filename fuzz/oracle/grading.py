"""Which verdict a failing output gets: wrong, imprecise or extremal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.traits import OTHER_CONVENTIONS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .measuring import Errors
from .verdict import Comparison, Verdict


def grade(
    case: Case,
    name: str,
    traits: frozenset[str],
    found: Comparison,
    errors: Callable[[bool], Iterator[Errors]],
    arithmetic: Callable[[bool], Arithmetic],
) -> Comparison:
    """Grade the output `name`, which is beyond its budget.

    `errors` and `arithmetic` give those of the ceiling for True, and of the budget for False.
    They are functions because the ceiling is costly, and often not needed.
    """
    assert found.worst is not None
    if not DTYPES[case.outputs[name].dtype].has_gradient and _finite(case):
        return replace(found, verdict=Verdict.WRONG)
    if not _finite(case):
        documented = OTHER_CONVENTIONS not in traits and _only_absorbed(case)
        leaks = name == "output" and found.worst.actual != found.worst.actual
        return replace(found, verdict=Verdict.WRONG if documented and leaks else Verdict.EXTREMAL)
    beyond = vacuous = finite_beyond = False
    for block in errors(True):
        failing = block.excess > 1
        if case.outputs[name].dtype == "float16":
            # Its subnormals are so near that a scale factor often lands among them.
            failing &= ~(np.abs(block.actual - block.exact) <= DTYPES["float16"].smallest_normal)
        beyond |= bool(failing.any())
        finite_beyond |= bool((failing & np.isfinite(block.actual)).any())
        if 0 <= (worst := found.worst.index - block.start) < block.exact.size:
            vacuous = not block.budget[worst] < abs(block.exact[worst]) / 4
    ceiling = arithmetic(True)
    overflows = isinstance(ceiling, Rounding) and ceiling.overflowed
    infinite = not math.isfinite(found.worst.actual) and not finite_beyond
    extreme = (infinite and (overflows or _huge(case))) or (_huge(case) and _accumulates(case))
    if extreme and not case.traced:
        return replace(found, verdict=Verdict.EXTREMAL)
    verdict = Verdict.WRONG if beyond else Verdict.IMPRECISE
    return replace(found, verdict=verdict, ceiling_vacuous=vacuous and not beyond)


def _finite(case: Case) -> bool:
    """A mask of -inf is ordinary input to a user's kernel."""
    return case.traced or all(math.isfinite(tensor.magnitude) for tensor in case.read.values())


def _only_absorbed(case: Case) -> bool:
    """Whether PyTorch documents what becomes of every NaN and infinity of the inputs."""
    special = (k for k, t in case.inputs.items() if not math.isfinite(t.magnitude))
    return set(special) <= set(case.spec.absorbs(case.params))


def _huge(case: Case) -> bool:
    """Whether the square of an input overflows even a correct kernel's working precision."""
    limit = DTYPES["float64" if case.dtype == "float64" else "float32"].largest ** 0.5
    return any(tensor.magnitude > limit for tensor in case.read.values())


def _accumulates(case: Case) -> bool:
    dimensions = case.spec.dimensions(case.inputs, case.params)
    return any(dimension.reduced and dimension.size > 1 for dimension in dimensions)
