"""Causes that lie in how a kernel adds up."""

import itertools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ulpfuzz.checking import countable
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from .cause import Hypothesis
from .trial import Trial

PARTIAL_SUMS = "partial sums"
"""The subject of a narrow accumulator that does not stall, since each part is short or wide."""
_LONG, _SHORT = 4096, 8
_MOST_WORK = 1 << 18
_CONSTANTS = ((1, 1), (1.1, 1), (2.1, 1), ((0, 1), 1))
"""For the first operand, and for the others. Ones stall one accumulator. Several lanes can count
them, but drift on an inexact number. A difference needs two numbers, and a norm needs two in its
input."""
_PLAIN = 32
"""A term that still shows in a sum which has stalled."""
_MANY, _EXACT_IN_16_BITS, _CANCELLED = 64, 255, 2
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


def _lengthened(case: Case, position: int) -> Case | None:
    """None if that would be too much work, as where a user's kernel has two axes of one size."""
    half, part = (edits.resized(case, position, size) for size in (_PLAIN // 2, _PLAIN))
    if half is None or part is None or part.work > 3 * half.work:
        return None
    return (
        edits.resized(part, position, _LONG) if part.work * _LONG <= _MOST_WORK * _PLAIN else None
    )


def _filled(case: Case | None, first: float | tuple[float, ...], others: float) -> Case | None:
    if case is None:
        return None
    numbers = itertools.chain([first], itertools.repeat(others))
    return edits.with_numbers(case, {name: np.ravel(next(numbers)) for name in case.operands})


def _counts_its_last_term(trial: Trial, long: Trial) -> bool:
    """A kernel that loses terms can look like one whose sum has stalled."""
    for name, tensor in long.case.operands.items():
        if tensor.size >= _LONG:
            numbers = edits.numbers(tensor)
            numbers[-(tensor.size // _LONG) :] = _PLAIN
            other = trial.run(edits.with_numbers(long.case, {name: numbers}))
            if other and not np.array_equal(other.errors.actual, long.errors.actual):
                return True
    return False


def _stalled(trial: Trial, narrow: str, long: Case | None, short: Case | None) -> Trial | None:
    """The long case's result, if only a sum in the `narrow` dtype explains it."""
    steps, found = f"steps:{narrow}", trial.run(long)
    if found is None or found.within(steps) or not found.within(f"sums:{narrow}"):
        return None
    few = trial.run(short)
    wide = trial.run(edits.with_dtype(found.case, "float32")) if trial.dtype.narrow else None
    right = few and few.within(steps) and (wide is None or wide.within(steps))
    return found if right and _counts_its_last_term(trial, found) and _counts(found) else None


def _counts(long: Trial) -> bool:
    """The control: a narrow sum of as many terms is right while nearly all of them are zero.

    Its bound is so wide at this length that it would excuse any fault of long sums.
    """
    few = long.run(countable(long.case, long.output, long.route))
    return few is not None and few.within(f"sums:{_narrow(long)}")


def _narrow(trial: Trial) -> str:
    return trial.dtype.name if trial.dtype.narrow else "bfloat16"


def _with_many_outputs(trial: Trial, case: Case, position: int) -> Case | None:
    """The config with one long sum for each of some dozens of elements."""
    long = _lengthened(case, position)
    for other in range(len(edits.dimensions(long)) if long else 0):
        assert long is not None
        few = math.prod(long.outputs[trial.output].shape) < _MANY
        wider = edits.resized(long, other, _SHORT) if few and other != position else None
        grows = wider and wider.outputs[trial.output].shape != long.outputs[trial.output].shape
        long = wider if grows and wider and wider.work <= 2 * _MOST_WORK else long
    return long


def _ulps_on_integers(trial: Trial, case: Case, reach: int) -> float | None:
    """The largest error on signs, of which one operand's are scaled. None unless sums are whole."""
    rng, gradient = np.random.default_rng(reach), trial.output.startswith("grad_")
    values = {name: rng.choice((-1.0, 1.0), t.size) for name, t in case.operands.items()}
    scaled = "grad_output" if gradient else max(values, key=lambda name: values[name].size)
    values[scaled] *= rng.integers(1, reach + 1, values[scaled].size)
    if (run := trial.run(edits.with_numbers(case, values))) is None:
        return None
    errors = run.errors
    apart = np.abs(errors.actual - errors.exact) / np.maximum(errors.ulp, trial.dtype.unit)
    return None if (errors.exact * _LONG % 1).any() else float(apart.max())


def _rounds_partial_sums(trial: Trial, case: Case, position: int) -> str | None:
    """Rounding a total moves it by one ULP. Parts that were rounded, and then cancel, do more."""
    if (
        _ulps_on_integers(trial, trial.case, 1) is None
        or (long := _with_many_outputs(trial, case, position)) is None
    ):
        return None
    large = _ulps_on_integers(trial, long, _EXACT_IN_16_BITS)
    if large is None or not _CANCELLED < large < np.inf:
        return None
    small = _ulps_on_integers(trial, long, 1)
    if small is None or small > 0.5:
        return None
    return (
        f"Partial sums are kept in 16 bits: on {_LONG:,} whole terms, which float32 adds up"
        f" exactly, it is {large:,.0f} ULP off, and exact while the sums stay small."
    )


def _small(trial: Trial) -> Case:
    return (trial.case.work > 64 and edits.within(trial.case, 2)) or trial.case


def _has_narrow_parts(trial: Trial) -> str | None:
    case = _small(trial)
    parts = (_rounds_partial_sums(trial, case, own) for own in _summed_over(trial, case))
    return next(filter(None, parts), None)


def narrow_accumulator(trial: Trial) -> Iterator[Hypothesis]:
    """On 4,096 terms it is as far off as only a 16-bit sum is. Partial sums are `medium`."""
    narrow = _narrow(trial)

    def confirm() -> tuple[str, Case] | None:
        case = _small(trial)
        for position in _summed_over(trial, case):
            long, short = _lengthened(case, position), edits.resized(case, position, _SHORT)
            for numbers in _CONSTANTS:
                if found := _stalled(
                    trial, narrow, _filled(long, *numbers), _filled(short, *numbers)
                ):
                    worst = found.errors.element(int(found.errors.excess.argmax()))
                    evidence = (
                        f"The sum is kept in 16 bits: {_LONG:,} equal terms give {worst.actual:.4g}"
                        f" instead of {worst.exact:.4g}, while a short sum is right."
                    )
                    return evidence, found.case
        return None

    drifts = trial.dtype.floating and trial.within("long_sums", sharply=True)
    # Once a step may overflow, the bound of a narrow sum excuses any result.
    finite = trial.dtype.floating and np.isfinite(trial.actual).all()
    if finite and (trial.dtype.narrow or not drifts) and trial.within(f"sums:{narrow}"):
        yield from [Hypothesis(confirm)] * (not drifts)
        yield Hypothesis(partial(_has_narrow_parts, trial), PARTIAL_SUMS)


def sequential_sum(trial: Trial) -> Iterator[Hypothesis]:
    """It is within the error of a sum in order, on normal values too, and right when short."""

    def confirm() -> str | None:
        # Neither of these drifts, since their roundings cancel or are exact. A bias would show.
        steady = trial.passes(_filled(trial.case, 1, 1)) or not any(
            other.fails for other in trial.fresh("positive")
        )
        steady = steady and all(other.typical for other in trial.fresh("normal"))
        # A few parts in 16 bits err about as much, but on whole numbers too.
        steady = steady and not (trial.dtype.narrow and _has_narrow_parts(trial))
        short = edits.within(trial.case, 2) or edits.within(trial.case, 64)
        widest = trial.dtype.name == "float64"
        if steady and trial.passes(short) and (widest or trial.right_in("float64")):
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
    """The error grows with the square of a shift of the data, which the right result ignores."""
    case = trial.case
    tensor = next(iter(case.operands.values()))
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

    centred, shifted = (_shifted(trial, case, shift) for shift in (0, 1))
    if centred and shifted and not centred.fails:
        before, after = centred.errors, shifted.errors
        if not (np.abs(before.exact - after.exact) > before.budget + after.budget).any():
            yield Hypothesis(confirm)
