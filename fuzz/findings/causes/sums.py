"""Causes that lie in how a kernel adds up."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .cause import Hypothesis
from .trial import Trial

_LONG, _SHORT = 4096, 8
_MOST_WORK = 1 << 18
_CONSTANTS = (1, 1.3)
"""Ones stall one accumulator. Several lanes can count them, but drift on an inexact number."""
_PLAIN = 32
"""A term that still shows in a sum which has stalled."""
_SHIFTS = [4.0**power for power in range(12)]
_QUADRATIC = (8, 40)
"""Four times the shift gives 16 times the error, give or take the luck of the roundings."""


def _summed_over(trial: Trial, case: Case) -> Iterator[int]:
    """The positions of the dimensions that may add terms to one element of the output."""
    own = trial.output.removeprefix("grad_")
    for position, dimension in enumerate(edits.dimensions(case)):
        inputs = {place.input for place in dimension.places}
        shared = own != trial.output and own not in inputs
        if dimension.size and (dimension.reduced or shared or inputs & case.indexes.keys()):
            yield position


def _filled(case: Case | None, number: float) -> Case | None:
    return case and edits.with_numbers(case, dict.fromkeys(case.operands, np.array([number])))


def _counts_its_last_term(trial: Trial, long: Trial) -> bool:
    """A kernel that loses terms can look like one whose sum has stalled."""
    values = {k: edits.numbers(t) for k, t in long.case.operands.items() if t.size >= _LONG}
    for numbers in values.values():
        numbers[-(numbers.size // _LONG) :] = _PLAIN
    other = trial.run(edits.with_numbers(long.case, values))
    return other is not None and not np.array_equal(other.errors.actual, long.errors.actual)


def narrow_accumulator(trial: Trial) -> Iterator[Hypothesis]:
    narrow = trial.dtype.name if trial.dtype.narrow else "bfloat16"
    steps, sums = f"steps:{narrow}", f"sums:{narrow}"

    def confirm() -> tuple[str, Case] | None:
        case = (trial.case.work > 64 and edits.within(trial.case, 2)) or trial.case
        for position, number in itertools.product(_summed_over(trial, case), _CONSTANTS):
            if case.work * _LONG > _MOST_WORK * edits.dimensions(case)[position].size:
                continue
            long = trial.run(_filled(edits.resized(case, position, _LONG), number))
            if long is None or long.within(steps) or not long.within(sums):
                continue
            short = trial.run(_filled(edits.resized(case, position, _SHORT), number))
            wide = trial.dtype.narrow and trial.run(edits.with_dtype(long.case, "float32"))
            if short and short.within(steps) and not (wide and not wide.within(steps)):
                if not _counts_its_last_term(trial, long):
                    continue
                worst = long.errors.element(int(long.errors.excess.argmax()))
                found = f"{_LONG:,} terms of {number} give {worst.actual:.4g} for {worst.exact:.4g}"
                return f"The sum is kept in 16 bits: {found}, and a few are right.", long.case
        return None

    if trial.dtype.floating and not trial.within("long_sums", sharply=True) and trial.within(sums):
        yield Hypothesis(confirm)


def sequential_sum(trial: Trial) -> Iterator[Hypothesis]:
    def confirm() -> str | None:
        # Neither of these drifts, since their roundings cancel or are exact. A bias would show.
        steady = trial.passes(_filled(trial.case, 1)) or not any(
            other.fails for other in trial.fresh("positive")
        )
        if steady and trial.passes(edits.within(trial.case, 2) or edits.within(trial.case, 64)):
            return (
                "The terms are added one after another, which drifts: it is within the error of"
                " such a sum, and right when short."
            )
        return None

    if trial.dtype.floating and trial.within("long_sums", sharply=True):
        yield Hypothesis(confirm)


def _shifted(trial: Trial, case: Case, shift: float) -> Trial | None:
    rng, first = np.random.default_rng(0), next(iter(case.operands))
    values = {name: rng.uniform(0.5, 1.5, tensor.size) for name, tensor in case.operands.items()}
    values[first] = rng.standard_normal(values[first].size) + shift
    return trial.run(edits.with_numbers(case, values))


def _grows_with_the_square(trial: Trial, case: Case) -> bool:
    runs = list(itertools.takewhile(bool, (_shifted(trial, case, shift) for shift in _SHIFTS)))
    errors = [np.sqrt(np.mean((run.errors.actual - run.errors.exact) ** 2)) for run in runs if run]
    for start in range(len(errors) - 2):
        ratio, last = errors[start + 2] / errors[start], runs[start + 2]
        smooth = errors[start] * 2 < errors[start + 1] < errors[start + 2] / 2
        if smooth and _QUADRATIC[0] ** 2 < ratio < _QUADRATIC[1] ** 2 and last and last.fails:
            return True
    return False


def one_pass_variance(trial: Trial) -> Iterator[Hypothesis]:
    case = trial.case
    first, tensor = next(iter(case.operands.items()))
    if not (case.spec.accumulates and trial.dtype.floating and math.isfinite(tensor.magnitude)):
        return

    def confirm() -> str | None:
        roomy = edits.roomy(case, 8) or case
        wide = edits.with_dtype(roomy, "float32") if DTYPES[case.dtype].narrow else None
        if any(own and _grows_with_the_square(trial, own) for own in (wide, roomy)):
            return (
                "The variance is taken as a difference of two large sums: the error grows with the"
                " square of a shift of the data, which the right result ignores."
            )
        return None

    values = edits.numbers(tensor)
    centred = trial.run(edits.with_numbers(case, {first: values - np.median(values)}))
    if centred and not centred.fails:
        before, after = trial.errors, centred.errors
        if not (np.abs(before.exact - after.exact) > before.budget + after.budget).any():
            yield Hypothesis(confirm)
