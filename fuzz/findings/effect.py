"""What a fault does to the same call on larger tensors of ordinary values."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Shape
from ulpfuzz.workers.runner import Runner

from .causes import fits
from .causes.cause import Cause

_MOST_ELEMENTS, _MOST_WORK = 1 << 16, 1 << 19
"""Beyond these, the reference takes more than a few hundredths of a second."""
_LONGEST, _GROWING_SECONDS = 4096, 1.5
_WORTH_SAYING = 512
"""Fewer elements are no more realistic than the shrunk case."""
_MANY = 0.01
"""A smaller share of wrong elements may come from any slight fault of the op."""


@dataclass(frozen=True)
class Effect:
    """A larger case that has been seen to fail in the same way."""

    shapes: tuple[tuple[str, Shape], ...]
    verdict: Verdict
    failing: int
    elements: int
    largest_error: float
    largest_value: float
    """Of the right result."""


def _layouts(case: Case) -> list[tuple[str, str]]:
    return [(tensor.layout, tensor.storage.format) for tensor in case.tensors.values()]


def _grown(case: Case, keeps: Callable[[Case], object]) -> Case:
    """Each dimension in turn is lengthened, for as long as it keeps its layouts and that."""
    growing = list(range(len(edits.dimensions(case))))
    while growing:
        position, sizes = growing.pop(0), edits.dimensions(case)
        if position >= len(sizes) or not 0 < sizes[position].size * 4 <= _LONGEST:
            continue
        larger = edits.resized(case, position, sizes[position].size * 4)
        small = larger and larger.size <= _MOST_ELEMENTS and larger.work <= _MOST_WORK
        if larger and small and _layouts(larger) == _layouts(case) and keeps(larger):
            case = larger
            growing.append(position)
    return case


def _alike(runner: Runner, failure: Failure, cause: Cause | None, case: Case) -> Failure | None:
    """The case's failure on random values, if it is of the same kind and has the same cause."""
    if (normal := edits.with_normal_values(case, 0)) is None:
        return None
    route = failure.outcome.execution.route or None
    found = Failure(check(runner, Judge(replace(normal, route=route)))[0], failure.output)
    if found.comparison.judged != failure.comparison.judged:
        return None
    before, now = failure.comparison.worst, found.comparison.worst
    if before and now:
        few = found.comparison.failures < _MANY * math.prod(case.outputs[failure.output].shape)
        slight = failure.glaring and not found.glaring
        if few or slight or (math.isfinite(now.error) and not math.isfinite(before.error)):
            return None
    return found if cause is None or fits(runner, found, cause) else None


def at_larger_size(runner: Runner, failure: Failure, cause: Cause | None) -> Effect | None:
    """None unless the fault shows there. A fault may need one axis to stay short."""
    case, output = failure.case, failure.output
    if case.work > _MOST_WORK or case.repeats > 1 or case.after or failure.kind == Verdict.HANG:
        return None
    if not failure.kind.failed or failure.comparison.ensemble:
        return None
    if not all(DTYPES[own.dtype].floating for own in case.operands.values() if own.magnitude > 127):
        return None  # Integers would keep their large values.
    if not (DTYPES[case.dtype].floating and all(own.size for own in case.inputs.values())):
        return None  # An empty tensor would grow without limit.

    def alike(own: Case) -> Failure | None:
        return _alike(runner, failure, cause, own)

    found = alike(_grown(case, bool))
    if found is None and not runner.backend.compiles and alike(case):
        end = runner.clock() + _GROWING_SECONDS
        found = alike(_grown(case, lambda own: runner.clock() < end and alike(own)))
    if found is None or found.case.size < max(_WORTH_SAYING, 2 * case.size):
        return None
    case, comparison, peak = found.case, found.comparison, 0.0
    if comparison.worst:
        actual = found.outcome.execution.outputs[output][0]
        exact = Judge(case, sampler=runner.sample).errors(output, actual, runner.traits).exact
        peak = float(np.abs(exact[np.isfinite(exact)]).max(initial=0))
    error = max(comparison.largest_error, comparison.worst.error if comparison.worst else 0)
    shapes = tuple((name, tensor.shape) for name, tensor in case.inputs.items())
    elements = math.prod(case.outputs[output].shape)
    return Effect(shapes, comparison.verdict, comparison.failures, elements, float(error), peak)
