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

Deviation = Callable[[bool], tuple[Array, Array]]
"""Each element's value, and its deviation before its last rounding. If asked, that is only of
errors that may all point one way.
"""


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


def failure(
    errors: Errors, ensemble: Ensemble, excess: float, problem: str, cause: str = ""
) -> Comparison:
    at, scale = ensemble.indices, ensemble.scale
    apart = (errors.actual[at] - ensemble.exact) / scale
    position = int((apart if ensemble.signed else np.abs(apart)).argmax())
    exact, budget = float(ensemble.exact[position]), float(abs(scale[position]))
    worst = replace(errors.element(at[position]), exact=exact, budget=budget)
    return Comparison(
        Verdict.IMPRECISE, excess, worst, (worst,), problem=problem, cause=cause, ensemble=ensemble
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
        shifted = np.fmin(2 * deviation(True)[1][at] / ulp, 1).mean()
        if net - shifted >= BIAS_LIMIT or _rounds_one_way(errors, sample, direction):
            problem = (
                f"{past / at.size:.0%} of {at.size:,} inexact results are rounded {name},"
                " past the nearest value"
            )
            ensemble = Ensemble(at, exact, ulp * direction[clear], signed=True)
            return failure(errors, ensemble, 2, problem, "biased_rounding")
    return None


def _ratios(errors: Errors, ensemble: Ensemble) -> Array:
    return np.asarray(np.abs(errors.actual[ensemble.indices] - ensemble.exact) / ensemble.scale)


def too_spread(errors: Errors, ensemble: Ensemble, beside: str) -> Comparison | None:
    """The failure, if the errors are typically beyond the ensemble's scale, which is `beside`."""
    ratios = _ratios(errors, ensemble)
    if (ratio := _rms(np.minimum(ratios, CLIP))) <= LIMIT:
        return None
    times = max(float(np.median(ratios)) / 0.6745, ratio)
    problem = (
        f"over {ratios.size:,} elements, the typical error is {times:,.{int(times < 10)}f} times"
        f" {beside}"
    )
    return failure(errors, ensemble, times / LIMIT, problem)


def some_of(positions: Array) -> Array:
    return positions[:: positions.size // _SAMPLE | 1]


def _sample(errors: Errors) -> Array:
    """The positions of some elements that are finite and defined, and not zero."""
    usable = (errors.budget < np.inf) & (errors.exact != 0) & np.isfinite(errors.actual)
    return some_of(np.flatnonzero(usable))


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
    # Where the budget leaves a kink in doubt, its exact value is only the middle of both sides.
    centre, predicted = deviation(False)
    predicted = np.hypot(predicted[at], errors.ulp[at] / 12**0.5)
    at, predicted = at[predicted < np.inf], predicted[predicted < np.inf]
    if at.size < FEWEST:
        return None
    ensemble = Ensemble(at, centre[at], predicted)
    ratio = _rms(np.minimum(_ratios(errors, ensemble), CLIP))
    found = too_spread(errors, ensemble, "that of correct rounding")
    return found or replace(_PASSED, excess=ratio / LIMIT)
