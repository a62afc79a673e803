"""Comparing a backend's output with the reference, and naming the verdict."""

import copy
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ulpfuzz.arithmetic.bounded import BLOCK, Bounded, Choice, blocks
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.traits import (
    FLUSHES,
    KEEPS_TAILS,
    OTHER_CONVENTIONS,
    SYSTEMATIC,
    TRAITS,
    TYPICAL,
)
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, portable
from ulpfuzz.strategies.edits import needed_for
from ulpfuzz.strategies.graph import UNDECIDED_SHARE

from . import eager, typical
from .batch import Batch, Results
from .expected import Expected, arithmetic_for, evaluate, working_dtype
from .grading import grade
from .measuring import Errors, joined, measure, measure_output, signs_of_zeros, summarise
from .runs import Sampler
from .sampled import Samples
from .target import Target
from .verdict import Comparison, Element, Verdict

_MAP_ROWS, _MAP_COLUMNS = 16, 48
_HELD_WHOLE = 1 << 21
"""A larger output is only ever judged a block at a time."""
_SELDOM_NEEDED = frozenset({FLUSHES, OTHER_CONVENTIONS})


def _is_one_ieee_operation(case: Case) -> bool:
    """Sparse storage loses the sign of a zero, and a scale or a rounding mode adds a step."""
    dense = not any(tensor.storage.sparse for tensor in case.inputs.values())
    return dense and case.changed_params.keys() <= {"dtype"}


class Judge:
    """Judges the outputs of one case, evaluating its reference once for each set of traits."""

    def __init__(
        self, case: Case, max_ulp: float | None = None, sampler: Sampler | None = None
    ) -> None:
        """Without a `sampler`, the elements of a graph that its radius leaves wide stay so."""
        self.case, self.max_ulp, self.sampler = case, max_ulp, sampler
        self._samples: dict[frozenset[str], Samples] = {}
        self._evaluated: dict[tuple[frozenset[str], bool], tuple[Arithmetic, Expected]] = {}
        self._targets: dict[tuple[str, frozenset[str]], Target | None] = {}
        self._alone: dict[str, Judge] = {}
        self._batch: tuple[Batch, int] | None = None
        """With the case's position."""

    @classmethod
    def of_batch(cls, cases: Sequence[Case], max_ulp: float | None = None) -> "list[Judge]":
        """For cases that differ only in their values, and so can share an evaluation."""
        judges, batch = [cls(case, max_ulp) for case in cases], Batch(cases)
        for position, judge in enumerate(judges) if max_ulp is None else ():
            judge._batch = batch, position
        return judges

    def of_echo(self, case: Case) -> "Judge":
        """For these values in other layouts or another call form, on which no reference depends."""
        echo = copy.copy(self)
        echo.case, echo._alone = case, {}
        if case.outputs != self.case.outputs:  # What it adds would lack the gradients.
            echo._evaluated = dict(self._evaluated)
        return echo

    @staticmethod
    def passes(
        judges: "Sequence[Judge]", results: Sequence[Results], traits: frozenset[str]
    ) -> list[dict[str, Comparison]]:
        """For each of the judges of a batch, the outputs that one look at all shows to pass."""
        own = [judge._batch for judge in judges if judge._batch]
        if len(own) < len(judges) or not (any(results) and traits <= _SELDOM_NEEDED):
            return [{} for _ in judges]
        positions = [position for _, position in own]
        with np.errstate(all="ignore"):
            found = own[0][0].passes(dict(zip(positions, results, strict=True)))
        return [found[position] for position in positions]

    def _shared(self, name: str, traits: frozenset[str]) -> tuple[Target, int] | None:
        shares = self._batch and traits <= _SELDOM_NEEDED
        return self._batch[0].target(self._batch[1], name) if self._batch and shares else None

    def prepare(self, traits: frozenset[str]) -> None:
        """Evaluate the reference now, as while a worker runs the case."""
        with np.errstate(all="ignore"):
            if not self._shared("output", traits):
                self._expected(self._usual(traits), False)

    def _expected(self, traits: frozenset[str], ceiling: bool) -> tuple[Arithmetic, Expected]:
        if (traits, ceiling) not in self._evaluated:
            arithmetic = arithmetic_for(self.case, traits, ceiling)
            self._evaluated[traits, ceiling] = arithmetic, evaluate(self.case, arithmetic)
        return self._evaluated[traits, ceiling]

    def only_for(self, name: str) -> "Judge":
        """A judge of that output alone. A forward one is spared the reference's derivatives."""
        if name not in self._alone and (plain := needed_for(self.case, name)) is not self.case:
            self._alone[name] = Judge(plain, self.max_ulp, self.sampler)
            self._alone[name]._evaluated = dict(self._evaluated)
        return self._alone.get(name, self)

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
            if self._shared("output", frozenset()):
                return False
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
        if not actual.size or (self.case.snippet and self.case.snippet.random):
            return Comparison(Verdict.PASS, trivial=True)
        with np.errstate(all="ignore"):
            found = self._clear_pass(name, actual, traits) if actual.size <= _HELD_WHOLE else None
            if (
                found is None
                and (usual := self._usual(traits)) != traits
                and not self.case.spec.graph
            ):
                found = summarise(self._blocks(name, actual, usual, False), self._undecided)
                found = None if found.failures else found
            found = found or summarise(self._blocks(name, actual, traits, False), self._undecided)
            if found.unjudged and traits and traits <= _SELDOM_NEEDED:
                plain = summarise(self._blocks(name, actual, frozenset(), False), self._undecided)
                found = plain if plain.verdict == Verdict.PASS else found
            if found.verdict.failed or found.unjudged:
                found = self._beside_eager(name, actual, traits, found)
            if found.failures:
                if not graded:
                    return found
                return grade(
                    self.case,
                    name,
                    traits,
                    found,
                    errors=partial(self._blocks, name, actual, traits),
                    arithmetic=lambda ceiling: self._expected(traits, ceiling)[0],
                )
            if self.case.spec.graph or self.max_ulp is not None:
                return found
            for cause, parts in self._niceties(name, actual, traits):
                if (close := summarise(parts, self._undecided)).failures:
                    return replace(
                        close, verdict=Verdict.ADVISORY, excess=found.excess, cause=cause
                    )
                if cause == "cancellation":  # A tail that is kept decides what the budget cannot.
                    found = replace(
                        found, verdict=min(found.verdict, close.verdict, key=lambda v: v.rank)
                    )
            return found

    @property
    def _undecided(self) -> float:
        graph = self.case.graph
        return graph.interface.undecided if graph and graph.interface else UNDECIDED_SHARE

    def _samples_for(self, traits: frozenset[str]) -> Samples | None:
        if self.sampler is None or not self.case.spec.graph or self.max_ulp is not None:
            return None
        own = traits.union(self.case.traits).intersection(TRAITS) - _SELDOM_NEEDED
        return self._samples.setdefault(own, Samples(self.case, own, self.sampler))

    def _eager(self, name: str, traits: frozenset[str]) -> Array | None:
        """The output of a user's reference in eager PyTorch, if that works in 16 bits."""
        samples = self._samples_for(traits) if eager.narrowest(self.case) else None
        return samples.eager(name) if samples else None

    def _beside_eager(
        self, name: str, actual: Array, traits: frozenset[str], found: Comparison
    ) -> Comparison:
        if (own := self._eager(name, traits)) is None:
            return found
        mine, theirs = (self.errors(name, values, traits) for values in (actual, own))
        if not found.verdict.failed:
            return eager.judged(mine, theirs, self._undecided)

        def under(*more: str) -> Errors:
            parts = self._by_radius(name, actual, traits.union(more), ceiling=False)
            return joined([block for block, _ in parts])

        return eager.allowed(self.case, found, mine, theirs, under, self._undecided)

    def _usual(self, traits: frozenset[str]) -> frozenset[str]:
        """A trait only widens the budget, so a result within the plain one needs no other."""
        spared = traits <= _SELDOM_NEEDED and (traits, False) not in self._evaluated
        return frozenset() if spared and (frozenset(), False) in self._evaluated else traits

    def _niceties(
        self, name: str, actual: Array, traits: frozenset[str]
    ) -> Iterator[tuple[str, Iterator[Errors]]]:
        """The errors in what correct kernels commonly differ on, each sort with its cause."""
        arithmetic, outputs = self._expected(self._usual(traits), False)
        expected, case = outputs[name], self.case
        if isinstance(arithmetic, Rounding) and arithmetic.has_tails:
            yield "cancellation", self._blocks(name, actual, traits | {KEEPS_TAILS}, False)
        first = expected.usual if isinstance(expected, Choice) and expected.documented else None
        if first and not np.array_equal(actual.ravel(), first.value.ravel()):
            dtype = DTYPES[case.outputs[name].dtype]
            yield "later_tie", iter([measure(0, first, actual.ravel(), dtype, (), None)])
        signed = case.spec.signed_zeros and name == "output" and actual.dtype.kind == "f"
        if signed and not actual.all() and _is_one_ieee_operation(case):
            yield (
                "sign_of_zero",
                map(signs_of_zeros, self._blocks(name, actual, self._usual(traits), False)),
            )

    def _clear_pass(self, name: str, actual: Array, traits: frozenset[str]) -> Comparison | None:
        """None says nothing: the output then takes the long way."""
        own = self._usual(traits)
        if (name, own) not in self._targets:
            expected, dtype = (
                self._expected(own, False)[1][name],
                DTYPES[self.case.outputs[name].dtype],
            )
            plain = isinstance(expected, Bounded) and dtype.floating and self.max_ulp is None
            self._targets[name, own] = Target.of(self.case, name, expected) if plain else None  # type: ignore[arg-type]
        target = self._targets[name, own]
        return target.passed(portable(actual).reshape(1, -1))[0] if target else None

    def together(self, name: str, actual: Array, traits: frozenset[str]) -> Comparison | None:
        """The tests of typical error, on an output of the right shape. None where none applies."""
        dtype = DTYPES[self.case.outputs[name].dtype]
        applies = dtype.has_gradient and working_dtype(self.case).floating and self.max_ulp is None
        applies = applies and not (self.case.graph and self.case.graph.sampled)
        if actual.size < typical.FEWEST or not applies or name.startswith("tangent_"):
            return None
        with np.errstate(all="ignore"):
            if shared := self._shared(name, traits):
                errors = shared[0].errors(shared[1], portable(actual).ravel())
                return typical.together(errors, dtype, partial(self._predicted, name, traits))
            if isinstance(self._expected(own := self._usual(traits), False)[1][name], Choice):
                return None
            found = self._typical(name, actual, traits, own)
            if found and found.verdict.failed and (theirs := self._eager(name, traits)) is not None:
                usual = self._typical(name, theirs, traits, own)
                return None if eager.as_atypical(found, usual) else found
            return found

    def _typical(
        self, name: str, actual: Array, traits: frozenset[str], usual: frozenset[str]
    ) -> Comparison | None:
        target = self._targets.get((name, usual)) if actual.size <= BLOCK else None
        errors = (
            target.errors(0, portable(actual).ravel())
            if target
            else next(self._by_radius(name, actual, usual, False))[0]
        )
        dtype = DTYPES[self.case.outputs[name].dtype]
        return typical.together(errors, dtype, partial(self._predicted, name, traits))

    def deviation(self, name: str, traits: frozenset[str], systematic: bool) -> Array:
        """What correct rounding typically gives, in the first block of an output."""
        return self._predicted(name, traits, systematic)[1]

    def _predicted(
        self, name: str, traits: frozenset[str], systematic: bool
    ) -> tuple[Array, Array]:
        if systematic:
            # A constant that is rounded to 16 bits shifts results too, which is another fault.
            dtype = working_dtype(self.case)
            traits |= {
                SYSTEMATIC,
                *[f"steps:{dtype.name}"] * (dtype.narrow and not self.case.traced),
            }
        expected = self._expected(traits | {TYPICAL}, False)[1][name]
        expected = expected.hull() if isinstance(expected, Choice) else expected
        first = expected.block(next(blocks(expected.shape)))
        return first.value.ravel(), np.broadcast_to(first.radius, first.shape).ravel()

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
        return joined(parts)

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
        """Under the radius, and under the sampled runs wherever that is wide and it matters."""
        parts = self._by_radius(name, actual, traits, ceiling)
        if (samples := self._samples_for(traits)) is None:
            yield from (block for block, _ in parts)
            return
        declared = traits.intersection(TRAITS)
        # Which elements are sampled depends neither on the ceiling nor on a cause's model.
        plain = (
            None
            if traits == declared and not ceiling
            else self._by_radius(name, actual, declared, False)
        )
        for block, hull in parts:
            guide = hull if plain is None else next(plain)[1]
            assert guide.scale is not None
            errors = guide.apart
            if not (block.defined.all() and guide.defined.all()):
                counts = self.case.traced | guide.defined
                errors = np.where(counts, np.where(block.defined, errors, np.inf), 0)
            many = block.unjudged > self._undecided * errors.size
            if many or guide.scale.in_question(errors, guide.budget):
                wide = guide.scale.wide(guide.budget) & (self.case.traced | guide.defined)
                if wide.any():
                    own = replace(block, doubt=hull.doubt)
                    block = samples.sharpened(name, own, wide, ceiling, choice=hull is not block)
            yield block

    def _by_radius(
        self, name: str, actual: Array, traits: frozenset[str], ceiling: bool
    ) -> Iterator[tuple[Errors, Errors]]:
        """Each block, and the same again unless a user's reference ends in a choice. The second
        then has all the answers that the radius allows as one range, which shows how wide that is.
        """
        arithmetic, outputs = self._expected(traits, ceiling)
        expected = hull = outputs[name]
        if isinstance(expected, Choice):
            given = np.asarray(portable(actual), arithmetic.dtype)
            choice, expected = expected, expected.nearest(given.reshape(expected.usual.shape))
            hull = choice.hull().reshape(*expected.shape) if self.case.traced else expected
        assert isinstance(hull, Bounded)
        actual, start = actual.reshape(expected.shape), 0
        flat = None if ceiling else self.max_ulp
        measured = partial(measure_output, self.case, name, traits.union(self.case.traits), flat)
        expected.fuse()
        for index in blocks(expected.shape):
            part = portable(np.asarray(actual[index])).ravel()
            block = measured(start, expected.block(index), part)
            if hull is expected:
                yield block, block
            else:
                yield block, measured(start, hull.block(index), part)
            start += part.size
