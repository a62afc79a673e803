"""What a fault does to the same call on larger tensors of ordinary values."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Shape
from ulpfuzz.workers.runner import Runner

_MOST_ELEMENTS, _MOST_WORK = 1 << 15, 1 << 18
"""Beyond these, the reference takes more than a few hundredths of a second."""
_LONGEST = 4096
_WORTH_SAYING = 512
"""Fewer elements are no more realistic than the shrunk case."""


@dataclass(frozen=True)
class Effect:
    shapes: tuple[tuple[str, Shape], ...]
    verdict: Verdict
    failing: int
    elements: int
    largest_error: float
    largest_value: float
    """Of the right result."""


def _layouts(case: Case) -> list[tuple[str, str]]:
    return [(tensor.layout, tensor.storage.format) for tensor in case.tensors.values()]


def _grown(case: Case) -> Case:
    """Each dimension in turn is lengthened, for as long as the case keeps its layouts."""
    growing = list(range(len(edits.dimensions(case))))
    while growing:
        position, sizes = growing.pop(0), edits.dimensions(case)
        if position >= len(sizes) or not 0 < sizes[position].size * 4 <= _LONGEST:
            continue
        larger = edits.resized(case, position, sizes[position].size * 4)
        fits = larger and larger.size <= _MOST_ELEMENTS and larger.work <= _MOST_WORK
        if larger and fits and _layouts(larger) == _layouts(case):
            case = larger
            growing.append(position)
    return case


def at_larger_size(runner: Runner, failure: Failure) -> Effect | None:
    """None where the call cannot be grown, or gives nothing to measure."""
    case, output = failure.case, failure.output
    if case.work > _MOST_WORK or case.repeats > 1 or case.after or failure.kind == Verdict.HANG:
        return None
    if (
        not failure.kind.failed
        or failure.comparison.ensemble
        or not DTYPES[case.dtype].floating
        or (case := _grown(case)).size < _WORTH_SAYING
    ):
        return None
    rng = np.random.default_rng(0)
    values = {name: rng.standard_normal(t.size) for name, t in case.operands.items()}
    if (normal := edits.with_numbers(case, values)) is None:
        return None
    judge = Judge(replace(normal, route=failure.outcome.execution.route or None))
    outcome = check(runner, judge)[0]
    found, peak = outcome.of(output), 0.0
    if not (found.verdict.failed or found.verdict.within_budget):
        return None
    if found.verdict.failed and found.worst:
        exact = judge.errors(output, outcome.execution.outputs[output][0], runner.traits).exact
        peak = float(np.abs(exact[np.isfinite(exact)]).max(initial=0))
    error = max(found.largest_error, found.worst.error if found.worst else 0)
    shapes = tuple((name, tensor.shape) for name, tensor in case.inputs.items())
    elements = math.prod(case.outputs[output].shape)
    return Effect(shapes, found.verdict, found.failures, elements, float(error), peak)
