"""Comparing a backend's output with the reference, and naming the verdict."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded, Choice, blocks
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.ulp import budget_of, spacing
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, portable

from .expected import Expected, arithmetic_for, evaluate, working_dtype
from .target import Target
from .verdict import Comparison, Element, Verdict

SAMPLES = 8
_MAP_ROWS, _MAP_COLUMNS = 16, 48
_HELD_WHOLE = 1 << 21
"""A larger output is only ever judged a block at a time."""
_FLUSHES = frozenset({"flush_subnormals"})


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


class Judge:
    """Judges the outputs of one case, evaluating its reference once for each set of traits."""

    def __init__(self, case: Case, max_ulp: float | None = None) -> None:
        self.case, self.max_ulp = case, max_ulp
        self._evaluated: dict[tuple[frozenset[str], bool], tuple[Arithmetic, Expected]] = {}
        self._targets: dict[tuple[str, frozenset[str]], Target | None] = {}

    def _expected(self, traits: frozenset[str], ceiling: bool) -> tuple[Arithmetic, Expected]:
        if (traits, ceiling) not in self._evaluated:
            arithmetic = arithmetic_for(self.case, traits, ceiling)
            self._evaluated[traits, ceiling] = arithmetic, evaluate(self.case, arithmetic)
        return self._evaluated[traits, ceiling]

    @property
    def undefined_integers(self) -> bool:
        """Whether the case overflows or divides by zero in integers, where a kernel may trap."""
        if working_dtype(self.case).floating:
            return False
        expected = self._expected(frozenset(), False)[1]["output"]
        return isinstance(expected, Bounded) and bool(expected.radius.any())

    @property
    def undefined(self) -> bool:
        """Whether any result at all would be right."""
        with np.errstate(all="ignore"):
            outputs = self._expected(frozenset(), False)[1].values()
            usual = (x.usual if isinstance(x, Choice) else x for x in outputs)
            return not any((x.radius < np.inf).any() for x in usual)

    def compare(
        self, name: str, actual: Array, dtype: str, traits: frozenset[str], graded: bool = True
    ) -> Comparison:
        """Judge the output `name`. `dtype` is the one it had in the backend.

        Unless it is `graded`, any failure is `wrong`, which saves evaluating the ceiling.
        """
        if name not in self.case.outputs:
            problem = f"returned {name!r}; the outputs are {', '.join(self.case.outputs)}"
            return Comparison(Verdict.ERROR, math.inf, problem=problem)
        shape, wanted = self.case.outputs[name]
        if actual.shape != shape:
            problem = f"shape {list(actual.shape)}, expected {list(shape)}"
            return Comparison(Verdict.WRONG, math.inf, problem=problem)
        if dtype != wanted:
            return Comparison(Verdict.WRONG, math.inf, problem=f"dtype {dtype}, expected {wanted}")
        if not actual.size:
            return Comparison(Verdict.PASS, trivial=True)
        with np.errstate(all="ignore"):
            if actual.size <= _HELD_WHOLE and (found := self._clear_pass(name, actual, traits)):
                return found
            found = _summarise(self._blocks(name, actual, traits, ceiling=False), DTYPES[dtype])
            return self._graded(name, actual, traits, found) if found.failures and graded else found

    def _clear_pass(self, name: str, actual: Array, traits: frozenset[str]) -> Comparison | None:
        """None says nothing: the output then takes the long way."""
        # A trait only widens the budget, so a result well within the plain one needs no other.
        spared = traits == _FLUSHES and (traits, False) not in self._evaluated
        own = frozenset() if spared and (frozenset(), False) in self._evaluated else traits
        if (name, own) not in self._targets:
            expected, dtype = (
                self._expected(own, False)[1][name],
                DTYPES[self.case.outputs[name].dtype],
            )
            plain = isinstance(expected, Bounded) and dtype.floating and self.max_ulp is None
            self._targets[name, own] = Target.of(expected, dtype) if plain else None  # type: ignore[arg-type]
        target = self._targets[name, own]
        return target.passed(portable(actual).ravel()) if target else None

    def elements(
        self, name: str, actual: Array, traits: frozenset[str], indices: Collection[int]
    ) -> list[Element]:
        """Some elements of an output that has the right shape."""
        found: list[Element] = []
        with np.errstate(all="ignore"):
            for block in self._blocks(name, actual, traits, ceiling=False):
                inside = [
                    i - block.start for i in indices if 0 <= i - block.start < block.exact.size
                ]
                found += map(block.element, inside)
                if len(found) == len(indices):
                    break
        return found

    def errors(self, name: str, actual: Array, traits: frozenset[str]) -> Errors:
        """All of an output that has the right shape, and some elements."""
        with np.errstate(all="ignore"):
            parts = list(self._blocks(name, actual, traits, ceiling=False))
        columns = zip(*((p.exact, p.actual, p.budget, p.ulp, p.excess) for p in parts), strict=True)
        exact, actual, budget, ulp, excess = map(np.concatenate, columns)
        return Errors(0, exact, actual, budget, ulp, excess, parts[0].unit)

    def failing(self, name: str, actual: Array, traits: frozenset[str]) -> Array:
        """Which elements of an output that has the right shape are beyond their budget."""
        with np.errstate(all="ignore"):
            parts = [block.excess > 1 for block in self._blocks(name, actual, traits, False)]
        return np.concatenate(parts).reshape(actual.shape)

    def error_map(self, name: str, actual: Array, traits: frozenset[str]) -> Array:
        """The largest error, in budgets, in each cell of a small grid laid over an output.

        Its columns are the last axis, and its rows all the others.
        """
        width = actual.shape[-1] if actual.shape else 1
        height = actual.size // width
        grid = np.zeros((min(height, _MAP_ROWS), min(width, _MAP_COLUMNS)))
        with np.errstate(all="ignore"):
            for block in self._blocks(name, actual, traits, ceiling=False):
                row, column = np.divmod(block.start + np.arange(block.excess.size), width)
                cells = row * len(grid) // height, column * grid.shape[1] // width
                np.maximum.at(grid, cells, block.excess.astype(np.float64))
        return grid

    def _blocks(
        self, name: str, actual: Array, traits: frozenset[str], ceiling: bool
    ) -> Iterator[Errors]:
        arithmetic, outputs = self._expected(traits, ceiling)
        expected, dtype = outputs[name], DTYPES[self.case.outputs[name].dtype]
        if isinstance(expected, Choice):
            given = np.asarray(portable(actual), arithmetic.dtype)
            expected = expected.nearest(given.reshape(expected.usual.shape))
        actual, start = actual.reshape(expected.shape), 0
        for index in blocks(expected.shape):
            part = portable(np.asarray(actual[index])).ravel()
            flat = None if ceiling else self.max_ulp
            yield _measure(
                start, expected.block(index), part, dtype, traits.union(self.case.traits), flat
            )
            start += part.size

    def _graded(
        self, name: str, actual: Array, traits: frozenset[str], found: Comparison
    ) -> Comparison:
        """Tell wrong from imprecise and extremal."""
        assert found.worst is not None
        if not DTYPES[self.case.outputs[name].dtype].floating and self._finite:
            return replace(found, verdict=Verdict.WRONG)
        if not self._finite:
            return replace(found, verdict=Verdict.EXTREMAL)
        beyond = vacuous = finite_beyond = False
        for block in self._blocks(name, actual, traits, ceiling=True):
            failing = block.excess > 1
            if self.case.outputs[name].dtype == "float16":
                # Its subnormals are so near that a scale factor often lands among them.
                failing &= ~(
                    np.abs(block.actual - block.exact) <= DTYPES["float16"].smallest_normal
                )
            beyond |= bool(failing.any())
            finite_beyond |= bool((failing & np.isfinite(block.actual)).any())
            if 0 <= (worst := found.worst.index - block.start) < block.exact.size:
                vacuous = not block.budget[worst] < abs(block.exact[worst]) / 4
        ceiling = self._expected(traits, True)[0]
        overflows = isinstance(ceiling, Rounding) and ceiling.overflowed
        infinite = not math.isfinite(found.worst.actual) and not finite_beyond
        extreme = (infinite and (overflows or self._huge)) or (self._huge and self._accumulates)
        if extreme and not self.case.traced:
            return replace(found, verdict=Verdict.EXTREMAL)
        verdict = Verdict.WRONG if beyond else Verdict.IMPRECISE
        return replace(found, verdict=verdict, ceiling_vacuous=vacuous and not beyond)

    @property
    def _finite(self) -> bool:
        """A mask of -inf is ordinary input to a user's kernel."""
        peaks = (tensor.magnitude for tensor in self.case.tensors.values())
        return self.case.traced or all(map(math.isfinite, peaks))

    @property
    def _huge(self) -> bool:
        """Whether the square of an input overflows even a correct kernel's working precision."""
        limit = DTYPES["float64" if self.case.dtype == "float64" else "float32"].largest ** 0.5
        return any(tensor.magnitude > limit for tensor in self.case.tensors.values())

    @property
    def _accumulates(self) -> bool:
        dimensions = self.case.spec.dimensions(self.case.inputs, self.case.params)
        return any(dimension.reduced and dimension.size > 1 for dimension in dimensions)


def _measure(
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
        if exact.dtype.kind == "f":
            defined, exact = radius == 0, exact.astype(np.int64)
        ulp, budget = (
            np.ones(exact.shape),
            np.broadcast_to(np.where(defined, 0, np.inf), exact.shape),
        )
        return Errors(
            start, exact, actual, budget, ulp, np.where(defined & (actual != exact), np.inf, 0)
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


def _summarise(parts: Iterator[Errors], dtype: DType) -> Comparison:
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
