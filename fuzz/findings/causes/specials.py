"""Causes by which a kernel mishandles a NaN or an infinity in its input."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import DTYPES

from .cause import Hypothesis
from .trial import Trial


def _special(trial: Trial, symptom: Callable[[Trial], bool], evidence: str) -> Iterator[Hypothesis]:
    def confirm() -> str | None:
        finite = [trial.run(edits.with_non_finite_as(trial.case, x)) for x in (1, 100, -100)]
        # A 16-bit kernel may round there, which is another matter.
        right = all(own and own.within(f"sums:{trial.dtype.name}") for own in finite)
        failing = [other for other in trial.nearby(3) if other.fails]
        return evidence if right and failing and all(map(symptom, failing)) else None

    special = not all(math.isfinite(tensor.magnitude) for tensor in trial.case.tensors.values())
    if special and trial.dtype.floating and symptom(trial):
        yield Hypothesis(confirm)


def lost_nan(trial: Trial) -> Iterator[Hypothesis]:
    """A number comes out where a NaN is due, and it is right on finite values."""
    evidence = "A NaN is lost: it gives a number where NaN is due, and is right on finite values."
    return _special(trial, lambda own: bool(np.isnan(own.exact).all()), evidence)


def _unused(trial: Trial) -> bool:
    """Whether NaN comes out for an infinity, or where the special values do not matter."""
    if not np.isnan(trial.actual).all():
        return False
    if np.isinf(trial.exact).all():
        return True
    one, two = (trial.run(edits.with_non_finite_as(trial.case, x)) for x in (1024, 2048))
    if one is None or two is None:
        return False
    first, second = (run.errors.exact[trial.failing] for run in (one, two))
    return bool((first == second).any())


def leaked_nan(trial: Trial) -> Iterator[Hypothesis]:
    """A NaN comes out for an infinity, or from an element that the result does not need."""
    evidence = (
        "An infinity or NaN of the input makes a NaN where none is due, as when it is multiplied"
        " by a zero that should select or pad. It is right on finite values."
    )
    return _special(trial, _unused, evidence)


def _clamped(trial: Trial) -> bool:
    limits = [trial.dtype.largest, DTYPES["float32"].largest]
    return bool((np.isinf(trial.exact) & np.isin(np.abs(trial.actual), limits)).all())


def clamped_infinity(trial: Trial) -> Iterator[Hypothesis]:
    """The largest finite number comes out where an infinity is due."""
    evidence = "The largest finite number stands in for infinity: it comes out where one is due."
    return _special(trial, _clamped, evidence)
