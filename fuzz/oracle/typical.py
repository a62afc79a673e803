"""Judging the elements of an output together, where each is within its budget.

These tests assume independent random data, so a failure counts only once fresh values confirm it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType
from ulpfuzz.strategies.values import Recipe

from .measuring import Errors
from .verdict import Comparison, Ensemble, Verdict

FEWEST = 64
"""Elements. Fewer say too little about the errors of a kernel."""
LIMIT = 1.5
"""Of the root mean square of error over predicted deviation."""
CLIP = 8
"""Deviations. No single element can then fail an output."""
BIAS_LIMIT = 0.25
"""The net share of results that go past the nearest value in one direction. Truncation has 0.5."""
_SAMPLE = 1024
_FEWEST_INEXACT, _NEARLY_ALL, _SIGNIFICANT = 48, 0.99, 4
_CLEARLY_INEXACT = (0.02, 0.48)
"""In ULPs from the nearest value. An exact result or a tie shows nothing of a rounding."""
_JUST_BESIDE = (0.002, 0.07)
_UNREMARKABLE = 16
"""Roundoffs of the working precision. Errors below that are not worth a second evaluation."""
_RANDOM = ("normal", "positive", "uniform", "unit")
_PASSED = Comparison(Verdict.PASS)

Deviation = Callable[[bool], Array]
"""Of each element before its last rounding. If asked, only of errors that may all point one way."""


def may_be_random(case: Case) -> bool:
    """Going by its config and its first input's recipe, which costs next to nothing.

    Indices and a stride of 0 repeat a term, and equal terms round alike.
    """
    if case.traced:
        return True
    repeats = case.indexes or any(t.layout == "broadcast" for t in case.tensors.values())
    data = next(iter(case.inputs.values())).data
    plain = not isinstance(data, Recipe) or (data.distribution in _RANDOM and not data.special)
    return plain and not (repeats and case.spec.accumulates)


def has_random_values(case: Case) -> bool:
    """Whether some operand has many values that differ, and are not crowded about their mean."""

    def random(values: Array) -> bool:
        first = values.reshape(-1)[:FEWEST].astype(np.float64)
        return len(set(first)) > first.size / 2 and bool(abs(first.mean()) < 2 * first.std())

    finite = all(np.isfinite(tensor.magnitude) for tensor in case.operands.values())
    return finite and any(random(t.array) for t in case.operands.values() if t.size >= 8)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def _failure(errors: Errors, at: Array, scale: Array, excess: float, **facts: object) -> Comparison:
    """`scale` is the unit of each error, and has a sign if the test is of their mean."""
    apart = (errors.actual[at] - errors.exact[at]) / scale
    position = int((apart if "cause" in facts else np.abs(apart)).argmax())
    worst = replace(errors.element(at[position]), budget=float(abs(scale[position])))
    return Comparison(
        Verdict.IMPRECISE,
        excess,
        worst,
        (worst,),
        **facts,  # type: ignore[arg-type]
    )


def _directions(exact: Array) -> Iterator[tuple[str, Array]]:
    yield "towards zero", -np.sign(exact)
    yield "away from zero", np.sign(exact)
    yield "down", -np.ones(exact.shape)
    yield "up", np.ones(exact.shape)


def _rounds_one_way(errors: Errors, at: Array, direction: Array) -> bool:
    """Whether it does so even from just beside a value, on either side, which no shift would."""
    steps = errors.exact[at] / errors.ulp[at]
    lost, along = steps - np.rint(steps), (errors.actual[at] - errors.exact[at]) / errors.ulp[at]
    inexact = np.abs(lost) > _JUST_BESIDE[0]
    lost, along = (lost * direction)[inexact], (along * direction)[inexact]
    sides = ((side * lost > 0) & (side * lost < _JUST_BESIDE[1]) for side in (1, -1))
    spread_out = all(side.mean() > _JUST_BESIDE[1] / 4 for side in sides)
    return spread_out and bool(np.mean((along > 0) & (along < 1)) >= _NEARLY_ALL)


def _bias(errors: Errors, sample: Array, deviation: Deviation) -> Comparison | None:
    steps = errors.exact[sample] / errors.ulp[sample]
    lost = np.abs(steps - np.rint(steps))
    clear = (lost > _CLEARLY_INEXACT[0]) & (lost < _CLEARLY_INEXACT[1])
    at = sample[clear]
    exact, ulp = errors.exact[at], errors.ulp[at]
    apart = (errors.actual[at] - exact) / ulp
    if at.size < _FEWEST_INEXACT or np.mean(np.abs(apart) < 2) < 0.75:
        return None
    signs = np.sign(apart) * (np.abs(apart) > 0.5)
    if max(abs(signs.sum()), abs(signs @ np.sign(exact))) < BIAS_LIMIT * at.size:
        return None
    for name, direction in _directions(errors.exact[sample]):
        along = apart * direction[clear]
        past, short = int((along > 0.5).sum()), int((along < -0.5).sum())
        net = (past - short) / at.size
        if net < BIAS_LIMIT or past - short < _SIGNIFICANT * (past + short) ** 0.5:
            continue
        # A constant or a library function may shift every result.
        shifted = np.fmin(2 * deviation(True)[at] / ulp, 1).mean()
        if net - shifted >= BIAS_LIMIT or _rounds_one_way(errors, sample, direction):
            problem = (
                f"{past / at.size:.0%} of {at.size:,} inexact results are rounded {name},"
                " past the nearest value"
            )
            ensemble = Ensemble(at, exact, ulp * direction[clear], signed=True)
            facts = {"problem": problem, "ensemble": ensemble, "cause": "biased_rounding"}
            return _failure(errors, at, ensemble.scale, 2, **facts)
    return None


def _spread(errors: Errors, at: Array, deviation: Deviation) -> tuple[float, Ensemble] | None:
    """The typical error, as a multiple of what correct rounding gives. None if that is unknown."""
    predicted = np.hypot(deviation(False)[at], errors.ulp[at] / 12**0.5)
    at, predicted = at[predicted < np.inf], predicted[predicted < np.inf]
    if at.size < FEWEST:
        return None
    ratios = np.abs(errors.actual[at] - errors.exact[at]) / predicted
    return _rms(np.minimum(ratios, CLIP)), Ensemble(at, errors.exact[at], predicted)


def _sample(errors: Errors) -> Array:
    """The positions of some elements that are finite and defined, and not zero."""
    at = np.flatnonzero((errors.budget < np.inf) & (errors.exact != 0) & np.isfinite(errors.actual))
    return at[:: at.size // _SAMPLE | 1]


def together(errors: Errors, dtype: DType, deviation: Deviation) -> Comparison | None:
    """None if too few elements can be judged."""
    if (at := _sample(errors)).size < FEWEST:
        return None
    exact = errors.exact[at]
    apart = np.abs(errors.actual[at] - exact)
    if np.count_nonzero(apart > errors.ulp[at] / 2) < at.size / 10:
        return _PASSED
    if biased := _bias(errors, at, deviation):
        return biased
    working = DTYPES["float32"] if dtype.narrow else dtype
    if _rms(apart) <= _UNREMARKABLE * working.unit * _rms(exact):
        return _PASSED
    if (found := _spread(errors, at, deviation)) is None:
        return None
    ratio, ensemble = found
    if ratio <= LIMIT:
        return replace(_PASSED, excess=ratio / LIMIT)
    at = ensemble.indices
    typical = float(np.median(np.abs(errors.actual[at] - ensemble.exact) / ensemble.scale)) / 0.6745
    times = max(typical, ratio)
    problem = (
        f"over {at.size:,} elements, the typical error is {times:,.{int(times < 10)}f} times"
        " that of correct rounding"
    )
    return _failure(errors, at, ensemble.scale, times / LIMIT, problem=problem, ensemble=ensemble)
