"""The second judge: what sampled runs of the reference allow, where the radius is too wide.

The runs round more coarsely than a correct kernel does, so their errors are about four times its
typical ones, or more. A result may lie somewhat further from the exact run than any of them does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.ulp import spacing
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from . import typical
from .measuring import Errors, measure
from .runs import EAGER, EXACT, MORE_NOISY, NOISY, TIES, Sampler
from .scale import MASKING, Pooled, Scale, coarsest
from .verdict import Comparison, Ensemble

_BEYOND_FURTHEST = 1.5
_OF_NEIGHBOURS = 2.25
"""Deviations of its row or column, for an element whose own few runs happen to lie close."""
_OF_LOWER_THIRD = 6
"""What the run a third of the way out says of the furthest. A choice between near ties moves
fewer runs than that, and is not held against the reference.
"""
_CEILING = 4
_POLE = 64
"""Times the largest value that a case reads or should give."""
_LEFT_OPEN = 1 / 4
"""Of an element's scale. If a tie alone moves it further, the definition leaves it open."""
_FAR, _MANY = 4, 1 / 4
"""The excess, or the share of failing elements, from which further runs would change nothing."""
_FEW, _SHALLOW = 1 / 16, 2**12
"""Many slight errors are excused only under a radius of so many of them, which has not grown."""
_GAIN_ROUNDINGS = 2
"""A scale that is rounded once or twice shifts every element alike."""
_COARSER = "the error of the sampled runs, which round more coarsely than a correct kernel"
_KEPT = 1 << 21
"""Elements. A larger output's runs are kept only if that output has asked for them."""


@dataclass(frozen=True, eq=False)
class Spread:
    """The runs of a stretch of an output, flattened."""

    scale: Scale
    """Of the exact run."""
    ties: Array
    noisy: Array
    """Both hold each run's difference from the exact one."""
    disputed: Array
    """How far ulpfuzz's own reference is from the exact run, unless PyTorch defines the case."""
    passed_on: Array
    """Where every run of a snippet gives the NaN that an input has."""

    @property
    def _dtype(self) -> DType:
        return DTYPES[self.scale.case.outputs[self.scale.name].dtype]

    @cached_property
    def deviation(self) -> Array:
        own = np.abs(self.noisy)
        if (peak := own.max(initial=0, where=own < np.inf)) > 0:  # The squares may overflow.
            return np.asarray(np.sqrt(np.mean(np.square(own / peak), 0)) * peak)
        return np.asarray(own.max(0))

    @cached_property
    def _around(self) -> Array:
        if not self._dtype.has_gradient:
            return np.zeros(())
        finite = np.where(self.deviation < np.inf, self.deviation, 0)
        return Pooled(finite, self.scale.width).everywhere()

    @cached_property
    def tied(self) -> Array:
        """How far a tie or an exact kink alone moves each element."""
        return np.asarray(np.abs(self.ties).max(0))

    @cached_property
    def _left_open(self) -> Array:
        """Where a tie alone gives quite another result."""
        share = _LEFT_OPEN if self._dtype.has_gradient else 0
        return np.asarray(self.tied > share * self.scale.nearby + self.scale.slight)

    @cached_property
    def beside_a_tie(self) -> Array:
        """The rows that have such an element. Of many equals, the runs choose only a few."""
        rows = self._left_open.reshape(-1, self.scale.width)
        return np.asarray(rows.any(1).repeat(self.scale.width))

    @cached_property
    def _undefined(self) -> Array:
        """Frameworks disagree on gradients that are not finite, and a NaN shows nothing."""
        exact = self.scale.exact
        return np.asarray(
            ~np.isfinite(exact) if self.scale.of_gradient else (exact != exact) & ~self.passed_on
        )

    @cached_property
    def _at_a_pole(self) -> Array:
        """Where noise is inverted, as that of a singular matrix is. Finer noise then gives more."""
        exact, given = self.scale.exact, (own.magnitude for own in self.scale.case.inputs.values())
        peak = np.abs(exact).max(initial=1, where=np.isfinite(exact))
        usual = np.median(np.abs(self.noisy), 0)
        return np.asarray((usual > _POLE * max(peak, *given)) & (usual < np.inf))

    @cached_property
    def _explodes(self) -> bool:
        """Whether a function takes ordinary values to the end of the range, as a recurrence may."""
        case, exact = self.scale.case, np.abs(self.scale.exact)
        if not (case.snippet and self._dtype.has_gradient) or self._dtype.largest < 2.0**100:
            return False
        peak = exact.max(initial=0, where=exact < np.inf)
        ordinary = all(own.magnitude < -MASKING for own in case.inputs.values())
        return bool(ordinary and peak > self._dtype.largest / _POLE**2)

    @cached_property
    def radius(self) -> Array:
        furthest = np.maximum(np.abs(self.noisy).max(0), self.tied)
        radius = np.maximum(_BEYOND_FURTHEST * furthest, _OF_NEIGHBOURS * self._around)
        radius = np.maximum(radius, self.scale.negligible(self._dtype) - self.scale.ulp)
        radius = radius + self.disputed
        radius = np.where(np.isinf(self.scale.exact), furthest, radius)
        undefined = self._undefined | self._at_a_pole | self._explodes
        return np.where(undefined, np.inf, np.where(self.passed_on, 0, radius))

    @cached_property
    def doubt(self) -> Array:
        third = len(self.noisy) // 3
        usual = _OF_LOWER_THIRD * np.partition(np.abs(self.noisy), third, 0)[third]
        doubt = np.minimum(self.radius, usual + self.disputed)
        doubt = np.where(self.radius < np.inf, doubt, np.inf)
        open_ = self._undefined | (self.beside_a_tie & self.scale.unjudged(doubt))
        return np.where(open_, np.nan, doubt)

    def errors(self, own: Errors, traits: frozenset[str], ceiling: bool, lost: Array) -> Errors:
        """Of the same result as `own`. It is a NaN for a number where it is `lost`."""
        radius = np.maximum(_CEILING * self.radius, self.scale.careless) if ceiling else self.radius
        expected = Bounded(self.scale.exact, radius, Arithmetic(np.float64))
        found = measure(own.start, expected, own.actual, self._dtype, traits, None)
        budget = np.where(lost, np.fmin(found.budget, self.scale.nearby), found.budget)
        excess = np.where(lost, np.inf, found.excess)
        return replace(found, budget=budget, excess=excess, doubt=self.doubt, scale=self.scale)

    def beyond_sampling(self, own: Errors, other: Errors, sampled: Array) -> Array:
        """The alarms that a correct kernel could raise, since the runs follow the reference's own
        formula and its own choices. `own` are the errors under the radius, which then decides.
        """
        alarms, least = sampled & (other.excess > 1), self.scale.slight
        slight = alarms & (np.abs(other.actual - other.exact) <= least)
        if np.count_nonzero(slight) > _FEW * max(slight.size, 64):
            slight &= own.budget <= _SHALLOW * least
        return np.asarray(slight | (alarms & self.beside_a_tie & np.isfinite(own.actual)))

    def together(self, errors: Errors, sampled: Array) -> Comparison | None:
        """What the `sampled` elements show as a whole: errors that are too large, or a gain."""
        exact, dtype = self.scale.exact, self._dtype
        usable = sampled & (self.radius < np.inf) & np.isfinite(exact) & np.isfinite(errors.actual)
        if not dtype.has_gradient:
            return None
        floor = np.maximum(self._around, self.scale.negligible(dtype) / 4 + self.scale.slight / 4)
        units = np.maximum(np.maximum(self.deviation, self.tied), floor) + self.disputed
        usable &= ~np.isnan(self.doubt) & (units > 0) & (units < np.inf)
        if (at := typical.some_of(np.flatnonzero(usable))).size < typical.FEWEST:
            return None
        unit = units[at]
        if found := typical.too_spread(errors, Ensemble(at, exact[at], unit), _COARSER):
            return found
        weights = exact[at] / unit
        if not 0 < (total := weights @ weights) < np.inf:
            return None
        others = np.concatenate([self.noisy[:, at], self.ties[:, at]])
        furthest = np.abs(others / unit @ weights).max() / total
        limit = max(_BEYOND_FURTHEST * furthest, _OF_NEIGHBOURS / total**0.5)
        limit += _GAIN_ROUNDINGS * coarsest(self.scale.case, self.scale.name).unit
        gain = (errors.actual[at] - exact[at]) / unit @ weights / total
        if abs(gain) <= limit:
            return None
        problem = (
            f"over {at.size:,} elements, the results are {abs(gain):.3%} too"
            f" {'large' if gain > 0 else 'small'} on average; rounding explains {limit:.3%}"
        )
        ensemble = Ensemble(at, exact[at], unit, gain=float(limit))
        return typical.failure(errors, ensemble, abs(gain) / limit, problem)


def _difference(values: Array | None, exact: Array) -> Array:
    """A run that failed could have given anything."""
    if values is None:
        return np.full(exact.size, np.inf)
    apart = np.subtract(values, exact).astype(float)
    return np.where(values == exact, 0, np.where(apart == apart, apart, np.inf))


class Samples:
    """The runs of one case for one set of traits. They are made when they are first needed."""

    def __init__(self, case: Case, traits: frozenset[str], sampler: Sampler) -> None:
        self._case, self._traits, self._sampler = case, traits, sampler
        self._runs: dict[int, dict[str, Array]] = {}
        self._spreads: dict[tuple[str, int, bool], Spread] = {}
        self._failed = False
        """Whether an output has plainly failed, so that no other's alarm needs confirming."""

    def _made(self, name: str, numbers: Sequence[int]) -> list[Array | None]:
        """The output of each run, flattened. None if it failed, or gave another shape."""
        shape = self._case.outputs[name].shape
        large = math.prod(shape) > _KEPT
        due = [n for n in numbers if n not in self._runs or (large and name not in self._runs[n])]
        made = self._sampler(self._case, self._traits, due) if due else []
        for number, run in zip(due, made, strict=True):
            kept = {key: own for key, own in run.items() if own.size <= _KEPT or key == name}
            self._runs[number] = self._runs.get(number, {}) | kept
        found = (self._runs[number].get(name) for number in numbers)
        return [None if own is None or own.shape != shape else own.ravel() for own in found]

    def eager(self, name: str) -> Array | None:
        """Of a user's reference."""
        return self._made(name, [EAGER])[0] if self._case.of_kernel else None

    def _spread(self, name: str, own: Errors, more: bool) -> Spread | None:
        if (key := (name, own.start, more)) in self._spreads:
            return self._spreads[key]
        exact, *others = self._made(name, [EXACT, *TIES, *NOISY, *(MORE_NOISY if more else ())])
        if exact is None:
            return None
        exact, dtype = exact[own.stretch], DTYPES[self._case.outputs[name].dtype]
        apart = np.array([_difference(x if x is None else x[own.stretch], exact) for x in others])
        disputed = np.zeros(()) if self._case.traced else np.abs(_difference(own.exact, exact))
        assert own.scale is not None
        scale = replace(own.scale, exact=exact, ulp=spacing(exact, dtype))
        given = self._case.snippet and any(
            np.isnan(t.magnitude) for t in self._case.inputs.values()
        )
        passed_on = np.isnan(exact) & bool(given) & (not scale.of_gradient)
        for run in others if passed_on.any() else ():
            passed_on &= run is not None and np.isnan(run[own.stretch])
        apart[:, passed_on] = 0
        found = Spread(scale, apart[: len(TIES)], apart[len(TIES) :], disputed, passed_on)
        if math.prod(self._case.outputs[name].shape) <= _KEPT:
            self._spreads[key] = found
        return found

    def _lost(self, name: str, own: Errors) -> Array:
        """Where the result is a NaN, and that of the user's own reference is a number."""
        lost = np.isnan(own.actual)
        eager = self.eager(name) if lost.any() else None
        return np.asarray(lost & (eager is not None and np.isfinite(eager[own.stretch])))

    def sharpened(self, name: str, own: Errors, wide: Array, ceiling: bool, choice: bool) -> Errors:
        """The errors under the radius, with the `wide` ones judged anew. Each failure stands.

        For a `choice`, the radius already knows which answers a tie allows.
        """
        found, open_ = own, wide & ~(own.excess > 1)
        for more in (False, True):
            if (spread := self._spread(name, own, more)) is None:
                break
            tied = open_ & choice & (spread.tied != 0)
            other = spread.errors(own, self._traits, ceiling, self._lost(name, own))
            spared = tied | spread.beyond_sampling(own, other, open_)
            taken = open_ & ~spared & ((other.excess > 1) | ~(own.doubt < other.doubt))
            found = own.merged(other, taken)
            together = None if ceiling else spread.together(found, open_ & ~spared)
            found = replace(found, doubt=np.where(tied, 0, found.doubt), together=together)
            alarms = found.excess[taken & (found.excess > 1)]
            self._failed |= self._is_plain(name, alarms, wide.size, together)
            if self._failed or not (alarms.size or together):
                break
        return found

    def _is_plain(self, name: str, alarms: Array, size: int, together: Comparison | None) -> bool:
        """Whether no rare event explains a failure. One can move a gradient or an integer far."""
        smooth = DTYPES[self._case.outputs[name].dtype].has_gradient and not name.startswith(
            "grad_"
        )
        far = smooth and alarms.max(initial=0) > _FAR
        whole = together is not None and together.excess > _FAR / 2
        return far or whole or alarms.size > _MANY * max(size, 16)
