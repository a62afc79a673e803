"""Errors element by element, and what they add up to."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.ulp import budget_of, spacing
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from .verdict import Comparison, Element, Verdict

SAMPLES = 8


@dataclass(frozen=True)
class Errors:
    """A stretch of an output beside the reference, flattened."""

    start: int
    exact: Array
    actual: Array
    budget: Array
    ulp: Array
    excess: Array
    unit: float = 0

    def element(self, position: int) -> Element:
        number = float if self.exact.dtype.kind == "f" else int
        exact, actual = number(self.exact[position]), number(self.actual[position])
        budget, ulp = float(self.budget[position]), float(self.ulp[position])
        return Element(self.start + int(position), exact, actual, budget, ulp, self.unit)


def measure(
    start: int,
    expected: Bounded,
    actual: Array,
    dtype: DType,
    traits: Collection[str],
    max_ulp: float | None,
) -> Errors:
    exact, radius = expected.value.ravel(), expected.radius.ravel()
    defined = radius < np.inf
    if not dtype.floating:
        budget = np.broadcast_to(np.where(defined, np.floor(radius), np.inf), exact.shape)
        if exact.dtype.kind == "f":
            budget = np.where(defined, np.floor(radius + np.abs(exact - np.rint(exact))), np.inf)
            exact = np.rint(exact).astype(np.int64)
        actual = actual.astype(np.int64)
        beyond = (actual != exact) & ~(np.abs(actual.astype(float) - exact.astype(float)) <= budget)
        beyond |= (actual != exact) & (budget == 0)
        return Errors(
            start, exact, actual, budget, np.ones(exact.shape), np.where(beyond, np.inf, 0)
        )
    ulp = spacing(exact, dtype)
    # No value of the dtype is sure to be nearer than half an ULP.
    budget = (
        budget_of(radius, ulp, dtype)
        if max_ulp is None
        else np.where(defined, max(max_ulp, 0.5) * ulp, np.inf)
    )
    excess = np.abs(actual - exact) / budget
    if not excess.max() <= 0.5:
        size = np.abs(exact)
        right = ~defined | (actual == exact) | (np.isnan(actual) & np.isnan(exact))
        right |= np.isinf(actual) & (np.sign(actual) * exact + radius > dtype.largest)
        if "flush_subnormals" in traits:
            right |= (actual == 0) & (size - radius < dtype.smallest_normal)
        excess = np.where(right, 0, np.where(np.isnan(excess), np.inf, excess))
    return Errors(start, exact, actual, budget, ulp, excess, dtype.unit)


def signs_of_zeros(errors: Errors) -> Errors:
    """The errors, if only a zero of the wrong sign counted."""
    zeros = (errors.exact == 0) & (errors.actual == 0) & (errors.budget < np.inf)
    flipped = zeros & (np.signbit(errors.exact) != np.signbit(errors.actual))
    return replace(errors, excess=np.where(flipped, np.inf, 0), budget=np.where(zeros, 0, np.inf))


def summarise(parts: Iterable[Errors], dtype: DType) -> Comparison:
    """A failure comes back as `WRONG`, to be graded."""
    excess, worst, failures, error, largest, tightest = -1.0, None, 0, 0.0, 0.0, math.inf
    samples: dict[int, Element] = {}
    for block in parts:
        position = int(block.excess.argmax())
        if block.excess[position] > excess:
            excess, worst = float(block.excess[position]), block.element(position)
        defined = block.budget < np.inf
        if block.excess[position] > 1:
            failing = block.excess > 1
            failures += int(failing.sum())
            small = not block.start and block.exact.size <= SAMPLES
            # Beside the failures, only elements that a plain comparison gets right.
            plain = defined & (np.abs(block.actual - block.exact) <= block.budget) & small
            for index in np.flatnonzero(failing | plain)[: SAMPLES - len(samples)]:
                samples[block.start + index] = block.element(index)
        errors = np.abs(block.actual - block.exact)
        error = max(error, float(errors.max(initial=0, where=defined & (errors < np.inf))))
        largest = max(largest, float(np.fmax.reduce(np.abs(block.exact[defined]), initial=0)))
        tightest = min(tightest, float(np.fmin.reduce(block.budget, initial=np.inf)))
        if dtype.floating and np.isnan(block.exact[defined]).any():
            largest = math.inf
    assert worst is not None
    if failures:
        if worst.index not in samples:
            samples = dict([*samples.items()][: SAMPLES - 1]) | {worst.index: worst}
        return Comparison(
            Verdict.WRONG, excess, worst, tuple(samples.values()), failures, largest_error=error
        )
    # A budget at the underflow threshold still proves that the result is tiny.
    floor = 8 * DTYPES["float64" if dtype.name == "float64" else "float32"].smallest_normal
    decided = tightest < math.inf and (largest == 0 or tightest <= max(largest, floor))
    verdict = Verdict.PASS if decided else Verdict.UNDECIDED
    return Comparison(verdict, excess, worst, trivial=largest == 0, largest_error=error)
