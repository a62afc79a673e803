"""Which verdict a failing output gets: wrong, imprecise or extremal."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.traits import OTHER_CONVENTIONS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, DType, portable

from .measuring import Errors
from .verdict import Comparison, Verdict

_MASKING = -1e4
"""At or below this, a number in an input that takes masks is a mask."""
_LARGEST_ORDINARY = DTYPES["float32"].largest ** 0.25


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
    dtype, peaks = DTYPES[case.outputs[name].dtype], _peaks(case)
    if not (case.of_kernel or all(map(math.isfinite, peaks.values()))):
        documented = OTHER_CONVENTIONS not in traits and _only_absorbed(case)
        leaks = name == "output" and found.worst.actual != found.worst.actual
        return replace(found, verdict=Verdict.WRONG if documented and leaks else Verdict.EXTREMAL)
    if not dtype.has_gradient:
        return replace(found, verdict=Verdict.WRONG)
    if (
        not case.of_kernel
        and lowest_mask(case) == -math.inf
        and not _in_range(errors(False), dtype)
    ):
        return replace(found, verdict=Verdict.EXTREMAL)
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
    if not case.of_kernel:
        huge = max(peaks.values()) > _largest_to_square(case)
        if infinite and overflows and is_ordinary(case) and _in_range(errors(False), dtype):
            # The ceiling has no bound once a step may overflow, but this is no mere imprecision.
            return replace(found, verdict=Verdict.WRONG, regraded=True)
        if (infinite and (overflows or huge)) or (huge and _accumulates(case)):
            return replace(found, verdict=Verdict.EXTREMAL)
    verdict = Verdict.WRONG if beyond else Verdict.IMPRECISE
    return replace(found, verdict=verdict, ceiling_vacuous=vacuous and not beyond)


def _masked(case: Case) -> set[str]:
    """The inputs that hold a mask."""
    takers = set(case.spec.masked_inputs)
    for step in case.steps:
        takers |= {step.sources[name] for name in step.op.masked_inputs if name in step.sources}
    return {
        name
        for name, tensor in case.inputs.items()
        if name in takers
        and DTYPES[tensor.dtype].floating
        and (portable(tensor.array) <= _MASKING).any()
    }


def lowest_mask(case: Case) -> float:
    """The lowest value with which it shuts an element out, or 0 if it has no mask."""
    lows = (np.nanmin(portable(case.inputs[name].array)) for name in _masked(case))
    return float(min(lows, default=0))


def _peaks(case: Case) -> dict[str, float]:
    """The largest magnitude in each tensor, apart from a mask's."""
    peaks = {name: tensor.magnitude for name, tensor in case.read.items()}
    numbers = (own for own in case.params.values() if case.snippet and type(own) is float)
    if (first := next(iter(case.operands), "")) and (largest := max(map(abs, numbers), default=0)):
        peaks[first] = max(peaks[first], largest)  # A scalar is an operand too.
    for name in _masked(case):
        values = portable(case.inputs[name].array)
        peaks[name] = float(np.abs(values).max(initial=0, where=~(values <= _MASKING)))
    return peaks


def largest_ordinary(dtype: DType) -> float:
    return min(dtype.largest / 4, _LARGEST_ORDINARY)


def is_ordinary(case: Case) -> bool:
    """Whether a real model could have its values: masks, and numbers well within their range."""
    for name, peak in _peaks(case).items():
        tensor = case.read[name]
        if not DTYPES[tensor.dtype].floating:
            continue
        if not peak <= largest_ordinary(DTYPES[tensor.dtype]):
            return False
        sizes = np.abs(portable(tensor.array))
        if ((sizes > 0) & (sizes < 1 / _LARGEST_ORDINARY)).any():
            return False
    return True


def _in_range(errors: Iterator[Errors], dtype: DType) -> bool:
    """Whether an element fails whose right value is ordinary, or is a mask that it lifts."""
    for block in errors:
        lifted = (block.exact <= _MASKING) & ~(block.actual <= _MASKING)
        ordinary = np.abs(block.exact) <= largest_ordinary(dtype)
        if ((block.excess > 1) & (ordinary | lifted)).any():
            return True
    return False


def _only_absorbed(case: Case) -> bool:
    """Whether PyTorch documents what becomes of every NaN and infinity of the inputs."""
    special = (k for k, t in case.inputs.items() if not math.isfinite(t.magnitude))
    return set(special) <= set(case.spec.absorbs(case.params))


def _largest_to_square(case: Case) -> float:
    """Beyond this, the square of an input overflows even a correct kernel's working precision."""
    return math.sqrt(DTYPES["float64" if case.dtype == "float64" else "float32"].largest)


def _accumulates(case: Case) -> bool:
    dimensions = case.spec.dimensions(case.inputs, case.params)
    return any(dimension.reduced and dimension.size > 1 for dimension in dimensions)
