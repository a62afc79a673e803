"""In 16 bits, a user's kernel may be as far off as its reference is in eager PyTorch.

Its author was asked to match that reference, and some of PyTorch's own kernels round more than the
budget allows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array

from .measuring import Errors, summarise
from .verdict import Comparison

Model = Callable[..., Errors]
"""Gives the kernel's errors under the radius, with any further traits."""

_TIMES = 2
_NEARLY_ATYPICAL = 0.8
"""Of the limit of typical error. Twice a correct kernel's error is a fault in its own right."""


def _like_eager(case: Case) -> bool | None:
    assert case.graph and case.graph.interface
    return case.graph.interface.like_eager


def narrowest(case: Case) -> str:
    """The 16-bit dtype of a user's reference, if it has one and the user has not ruled this out."""
    if not case.traced or _like_eager(case) is False:
        return ""
    dtypes = [tensor.dtype for tensor in case.inputs.values()]
    dtypes += [step.output.dtype for step in case.steps]
    narrow = [name for name in dtypes if DTYPES[name].narrow]
    return min(narrow, key=lambda name: DTYPES[name].precision, default="")


def _norms(excess: Array) -> Array:
    return np.array([excess.max(), np.sqrt(np.mean(np.square(excess)))])


def _within_ceiling(case: Case, kernel: Errors, eager: Errors, under: Model) -> bool:
    """Some of PyTorch's kernels take every step in 16 bits, whatever their decompositions do.

    A search is meant to find a sum that is kept in 16 bits, even a better one than eager's. So
    beyond the radius, it allows only eager's own result.
    """
    beyond = under(f"sums:{narrowest(case)}").excess > 1
    if not _like_eager(case):
        beyond |= (under().excess > 1) & (np.abs(kernel.actual - eager.actual) > kernel.budget)
    return not beyond.any()


def allowed(
    case: Case, found: Comparison, kernel: Errors, eager: Errors, under: Model, undecided: float
) -> Comparison:
    """The failure `found`, unless the kernel is within the ceiling and within twice eager's error,
    both at its worst and over all its elements.
    """
    beyond = max(float(eager.excess.max()), eager.together.excess if eager.together else 0)
    # Where a step overflows 16 bits in both, there is no error to double.
    alike = (kernel.actual == eager.actual) | (np.isnan(kernel.actual) & np.isnan(eager.actual))
    overflowed = alike & (eager.excess == np.inf)
    excess = np.where(overflowed, 0, kernel.excess)
    mine, theirs = _norms(excess), _norms(np.where(eager.excess < np.inf, eager.excess, 0))
    found = replace(found, eager_excess=beyond if beyond > 1 else 0)
    as_good = bool((mine <= _TIMES * theirs).all())
    if kernel.together and not found.failures:
        as_good &= as_atypical(kernel.together, eager.together)
    if not as_good or not _within_ceiling(case, kernel, eager, under):
        return found
    doubt = np.where(excess > 1, _from_either(kernel, eager), kernel.doubt)
    widened = replace(kernel, excess=excess / max(mine[0], 1), doubt=doubt, together=None)
    return replace(judged(widened, eager, undecided), eager_excess=found.eager_excess)


def judged(kernel: Errors, eager: Errors, undecided: float) -> Comparison:
    """For a result that has not failed, but has elements whose budgets are too wide to judge by.

    Twice eager's typical error serves in their place, if that is less than the values themselves.
    """
    assert kernel.scale is not None
    counted = kernel.scale.ordinary & (kernel.doubt == kernel.doubt)
    errors = (own.actual - kernel.exact for own in (kernel, eager))
    mine, theirs, ulp, size = (
        np.linalg.norm(x[counted]) for x in (*errors, kernel.ulp, kernel.exact)
    )
    if mine <= _TIMES * theirs + ulp < size:
        kernel = replace(kernel, doubt=np.minimum(kernel.doubt, _from_either(kernel, eager)))
    return summarise([kernel], undecided)


def _from_either(kernel: Errors, eager: Errors) -> Array:
    """An element that is far from the exact value and from eager's has been held to nothing."""
    apart = np.fmin(np.abs(kernel.actual - kernel.exact), np.abs(kernel.actual - eager.actual))
    return np.asarray(np.nan_to_num(apart, nan=np.inf, posinf=np.inf))


def as_atypical(kernel: Comparison, eager: Comparison | None) -> bool:
    """Whether eager PyTorch's errors, taken together, excuse those of the kernel."""
    if eager is None or eager.cause != kernel.cause:
        return False
    return eager.excess > _NEARLY_ATYPICAL and kernel.excess <= _TIMES * eager.excess
