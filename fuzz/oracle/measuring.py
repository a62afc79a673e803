"""Errors element by element, and what they add up to."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.fusing import Fused, pays
from ulpfuzz.arithmetic.ulp import budget_of, spacing
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from .scale import Scale, row_length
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
    doubt: Array = field(default_factory=lambda: np.zeros(()))
    """Each element's budget, apart from any choice. It is NaN where any result is right."""
    scale: Scale | None = None
    together: Comparison | None = None
    """The failure of the stretch as a whole, if the sampled runs show one."""
    sampled: Array = field(default_factory=lambda: np.zeros((), bool))
    """The elements that those runs have judged."""
    measured: Array | None = None
    """The errors, if they are at hand."""

    @property
    def stretch(self) -> slice:
        return slice(self.start, self.start + self.exact.size)

    @cached_property
    def apart(self) -> Array:
        return np.abs(self.actual - self.exact) if self.measured is None else self.measured

    @cached_property
    def defined(self) -> Array:
        return self.budget < np.inf

    @cached_property
    def unjudged(self) -> int:
        if self.scale is None or not (left := self.scale.unjudged(self.doubt)).any():
            return 0
        if not self.scale.case.spec.graph:
            left = self.scale.unjudged(self.scale.settled(self.doubt, self.apart))
        return int(np.count_nonzero(left))

    def merged(self, other: "Errors", taken: Array) -> "Errors":
        """With the elements of `other` where they are `taken`, and on its scale."""
        names = "exact", "budget", "ulp", "excess", "doubt"
        parts = {k: np.where(taken, getattr(other, k), getattr(self, k)) for k in names}
        return replace(self, scale=other.scale, sampled=taken, measured=None, **parts)

    def element(self, position: int) -> Element:
        number = float if self.exact.dtype.kind == "f" else int
        exact, actual = number(self.exact[position]), number(self.actual[position])
        budget, ulp = float(self.budget[position]), float(self.ulp[position])
        return Element(self.start + int(position), exact, actual, budget, ulp, self.unit)


def _distances(dtype: DType, exact: Array, radius: Array, actual: Array) -> Sequence[Array]:
    """For floats: the ULP, the budget, the error, and that in budgets."""
    ulp, apart = spacing(exact, dtype), np.abs(actual - exact)
    budget = budget_of(radius, ulp, dtype)
    return ulp, budget, apart, apart / budget


@cache
def _of_large(dtype: DType) -> Fused:
    return Fused(partial(_distances, dtype))


def measure(
    start: int,
    expected: Bounded,
    actual: Array,
    dtype: DType,
    traits: Collection[str],
    max_ulp: float | None,
    fused: bool = False,
) -> Errors:
    exact, radius = expected.value.ravel(), expected.radius.ravel()
    if not dtype.floating:
        defined = radius < np.inf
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
    distances = _of_large(dtype) if fused else partial(_distances, dtype)
    ulp, budget, apart, excess = distances(exact, radius, actual)
    if max_ulp is not None:
        # No value of the dtype is sure to be nearer than half an ULP.
        budget = np.where(radius < np.inf, max(max_ulp, 0.5) * ulp, np.inf)
        excess = apart / budget
    if not excess.max() < (0.5 if "flush_subnormals" in traits else np.inf):
        size = np.abs(exact)
        right = ~(radius < np.inf) | (actual == exact) | (np.isnan(actual) & np.isnan(exact))
        right |= np.isinf(actual) & (np.sign(actual) * exact + radius > dtype.largest)
        if "flush_subnormals" in traits:
            right |= (actual == 0) & (size - radius < dtype.smallest_normal)
        excess = np.where(right, 0, np.where(np.isnan(excess), np.inf, excess))
    return Errors(start, exact, actual, budget, ulp, excess, dtype.unit, measured=apart)


def measure_output(
    case: Case,
    name: str,
    traits: Collection[str],
    max_ulp: float | None,
    start: int,
    expected: Bounded,
    actual: Array,
) -> Errors:
    """The errors of a block of an output, with what says which of its elements are judged."""
    shape, dtype = case.outputs[name]
    found = measure(start, expected, actual, DTYPES[dtype], traits, max_ulp, pays(math.prod(shape)))
    doubt = found.budget
    if not found.defined.all():
        # An op's reference is unbounded only by its definition. In a graph, doubt may have grown.
        grown = case.traced | np.isfinite(found.exact) if case.spec.graph else False
        doubt = np.where(found.defined, doubt, np.where(grown, np.inf, np.nan))
    if found.exact.dtype == object or max_ulp is not None:
        # Python's integers are exact, and a flat budget is what the user has asked for.
        return replace(found, doubt=np.where(found.defined, 0, np.nan))
    scale = Scale(case, name, found.exact, found.ulp, row_length(expected.shape))
    return replace(found, doubt=doubt, scale=scale)


def joined(parts: Sequence[Errors]) -> Errors:
    """The stretches of an output as one."""
    names = "exact", "actual", "budget", "ulp", "excess", "doubt"
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    scale = parts[0].scale and replace(parts[0].scale, exact=columns["exact"], ulp=columns["ulp"])
    together = next((part.together for part in parts if part.together), None)
    return Errors(0, unit=parts[0].unit, scale=scale, together=together, **columns)


def signs_of_zeros(errors: Errors) -> Errors:
    """The errors, if only a zero of the wrong sign counted."""
    zeros = (errors.exact == 0) & (errors.actual == 0) & (errors.budget < np.inf)
    flipped = zeros & (np.signbit(errors.exact) != np.signbit(errors.actual))
    return replace(errors, excess=np.where(flipped, np.inf, 0), budget=np.where(zeros, 0, np.inf))


def summarise(parts: Iterable[Errors], may_be_unjudged: float) -> Comparison:
    """A failure comes back as `WRONG`, to be graded. That share of an output need not be judged."""
    excess, worst, failures, error, nonzero, together = -1.0, None, 0, 0.0, False, None
    counted = unjudged = 0
    sampled = False
    samples: dict[int, Element] = {}
    for block in parts:
        position = int(block.excess.argmax())
        if block.excess[position] > excess:
            excess, worst = float(block.excess[position]), block.element(position)
            sampled = bool(block.sampled.ndim and block.sampled[position])
        defined, errors = block.defined, block.apart
        if block.excess[position] > 1:
            failing = block.excess > 1
            failures += int(failing.sum())
            small = not block.start and block.exact.size <= SAMPLES
            # Beside the failures, only elements that a plain comparison gets right.
            plain = defined & (errors <= block.budget) & small
            for index in np.flatnonzero(failing | plain)[: SAMPLES - len(samples)]:
                samples[block.start + index] = block.element(index)
        if not (largest := errors.max()) <= error:
            if not (largest < np.inf and defined.all()):
                largest = errors.max(initial=0, where=defined & (errors < np.inf))
            error = max(error, float(largest))
        nonzero = nonzero or bool(block.exact[defined].any())
        counted += defined.size - int(np.count_nonzero(block.doubt != block.doubt))
        unjudged += 0 if failures else block.unjudged
        together = together or block.together
    assert worst is not None
    if failures:
        if worst.index not in samples:
            samples = dict([*samples.items()][: SAMPLES - 1]) | {worst.index: worst}
        shown = tuple(samples.values())
        return Comparison(
            Verdict.WRONG, excess, worst, shown, failures, largest_error=error, sampled=sampled
        )
    if together:
        return replace(together, largest_error=error, sampled=True)
    share = unjudged / counted if unjudged > may_be_unjudged * counted else 0
    verdict = Verdict.PASS if unjudged < counted and not share else Verdict.UNDECIDED
    return Comparison(
        verdict, excess, worst, trivial=not nonzero, largest_error=error, unjudged=share
    )
