"""The shrinking passes over a case's values. They run once the config is small."""

import math
from collections.abc import Iterator

import numpy as np

from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.tensorfile import period

from .passes import redraws
from .problem import Problem

_ONE_BY_ONE = 24
_AMPLIFYING_DRAWS = 24
_PLAIN_TO_SEE = 0.25


def visibility(failure: Failure) -> float:
    """The error as a share of the output's size: what a reader of the repro sees."""
    worst = failure.comparison.worst
    if worst is None or not math.isfinite(error := abs(worst.actual - worst.exact)):
        return 1
    scale = max(abs(element.exact) for element in failure.comparison.samples)
    return min(error / max(scale, 1), 1)


def amplify(problem: Problem) -> None:
    """Look for values on which a loss of precision is plain to see."""
    if problem.case.size <= 256 and problem.best.kind.failed:
        for case in redraws(problem, problem.case, _AMPLIFYING_DRAWS):
            if visibility(problem.best) >= _PLAIN_TO_SEE:
                return
            failure = problem.failing(case, may_change=False)
            if failure and visibility(failure) > 2 * visibility(problem.best):
                problem.consider(case, may_change=False)


def _rounded(values: Array) -> Iterator[Array]:
    """Ever closer to the values."""
    if values.dtype.kind == "i":
        yield from (np.sign(values), values.clip(-9, 9))
        return
    with np.errstate(all="ignore"):
        yield np.rint(values) + 0.0
        scale = 10.0 ** np.floor(np.log10(np.abs(values)))
        for digits in (0, 1, 2):
            short = np.round(values / scale, digits) * scale
            yield np.where(np.isfinite(short), short, values)


def _cost(values: Array) -> tuple[int, int]:
    """How much there is to read: the length of the cycle, then of its digits."""
    cycle = values[: period(values)]
    digits = (len(f"{x:.7g}") + (x not in (0, 1)) for x in cycle[:_ONE_BY_ONE].tolist())
    return (
        (len(cycle), sum(digits))
        if len(values) > _ONE_BY_ONE
        else (0, sum(digits) * len(values) // len(cycle))
    )


def _whole(values: Array) -> Iterator[Array]:
    yield from (np.ones(1), np.zeros(1), np.where(np.isfinite(values), 1, values))
    if len(values) > _ONE_BY_ONE:
        yield from (values[:length] for length in (1, 2, 4, 8, 16))
        yield from (np.array([values.min(), values.max()]), np.arange(1, 4))
        yield np.repeat([values.min(), values.max()], 2)
    else:
        yield np.arange(1, len(values) + 1)
    yield np.abs(values)
    if len(values) == 1:
        yield from (values.clip(-limit, limit) for limit in (10, 100))
    yield from _rounded(values)


def simplify_values(problem: Problem) -> None:
    floor = visibility(problem.best) / 2 if problem.best.kind == Verdict.IMPRECISE else 0

    def consider(name: str, candidate: Array) -> bool:
        case = edits.with_numbers(problem.case, {name: candidate})
        old = problem.case.tensors[name]
        if case is None or _cost(edits.numbers(case.tensors[name])) >= _cost(edits.numbers(old)):
            return False
        failure = problem.failing(case)
        return failure is not None and visibility(failure) >= floor and problem.consider(case)

    few = {k: t for k, t in problem.case.tensors.items() if 0 < t.size <= _ONE_BY_ONE}
    # A reader can check values by eye, but not a recipe.
    problem.consider(
        edits.with_numbers(problem.case, {k: edits.numbers(t) for k, t in few.items()})
    )
    for name, tensor in problem.case.tensors.items():
        if tensor.size:
            for candidate in _whole(edits.numbers(tensor)):
                consider(name, candidate)
    for name, tensor in problem.case.tensors.items():
        for position in range(tensor.size if tensor.size <= _ONE_BY_ONE else 0):
            values = edits.numbers(problem.case.tensors[name])
            for number in (0, 1, *(r[0] for r in _rounded(values[position : position + 1]))):
                if consider(name, np.where(np.arange(len(values)) == position, number, values)):
                    break


def scale_down(problem: Problem) -> None:
    """Bring huge values into the ordinary range, where a failure is no longer extremal."""
    if problem.best.kind != Verdict.EXTREMAL:
        return
    tensors = {
        k: edits.numbers(t) for k, t in problem.case.tensors.items() if 1e4 < t.magnitude < math.inf
    }
    for limit in (1e2, 1e4) if tensors else ():
        scaled = {k: v * (limit / np.abs(v).max()) for k, v in tensors.items()}
        for values in (scaled, {k: v.clip(-limit, limit) for k, v in tensors.items()}):
            case = edits.with_numbers(problem.case, values)
            if (failure := problem.failing(case)) and failure.kind != Verdict.EXTREMAL:
                problem.consider(case)
                return


def nan_for_infinity(problem: Problem) -> None:
    """An infinity that matters only by making a NaN shows the same fault as a NaN does."""
    worst = problem.best.comparison.worst
    if worst is not None and math.isnan(worst.exact):
        problem.consider(edits.with_non_finite_as(problem.case, math.nan))
