"""The common case of judging, in a few steps: a finite output that is within a finite budget."""

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.ulp import budget_of, spacing
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array

from .measuring import Errors
from .scale import Scale, row_length
from .verdict import Comparison, Element, Verdict

_greatest = np.maximum.reduce


class Target:
    """What all backends' results for one output are held to."""

    def __init__(self, scale: Scale, budget: Array, unit: float, trivial: bool) -> None:
        self._exact, self._ulp, self._budget = scale.exact, scale.ulp, budget
        self._scale, self._unit, self._trivial = scale, unit, trivial
        self._last: tuple[bytes, Comparison] | None = None

    @classmethod
    def of(cls, case: Case, name: str, expected: Bounded) -> "Target | None":
        """None unless all of it is finite, and every element would be judged."""
        exact, dtype = expected.value.ravel(), DTYPES[case.outputs[name].dtype]
        ulp, largest = spacing(exact, dtype), _greatest(np.abs(exact))
        budget = budget_of(expected.radius.ravel(), ulp, dtype)
        scale = Scale(case, name, exact, ulp, row_length(expected.shape))
        if not largest + _greatest(budget) < np.inf or scale.unjudged(budget).any():
            return None
        return cls(scale, budget, dtype.unit, bool(largest == 0))

    def errors(self, actual: Array) -> Errors:
        """Without their excess."""
        return Errors(0, self._exact, actual, self._budget, self._ulp, np.zeros(0), self._unit)

    def passed(self, actual: Array) -> Comparison | None:
        bits = actual.tobytes()
        if self._last and self._last[0] == bits:  # Routes and backends often agree.
            return self._last[1]
        errors = np.abs(actual - self._exact)
        excess = errors / self._budget
        if not excess[at := int(excess.argmax())] <= 1:
            return None
        if self._scale.case.spec.graph and self._scale.in_question(errors, self._budget):
            return None
        arrays = self._exact, actual, self._budget, self._ulp
        exact, value, budget, ulp = (float(array[at]) for array in arrays)
        found = Comparison(
            Verdict.PASS,
            float(excess[at]),
            Element(at, exact, value, budget, ulp, self._unit),
            trivial=self._trivial,
            largest_error=float(_greatest(errors)),
        )
        self._last = bits, found
        return found
