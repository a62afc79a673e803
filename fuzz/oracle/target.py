"""The common case of judging, in a few steps: outputs that are plainly within their budgets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.ulp import budget_of, spacing
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType

from .measuring import Errors
from .scale import MASKING, Scale, row_length
from .verdict import Comparison, Element, Verdict

_greatest = np.maximum.reduce
_PLENTY = 16
"""If one element in this many is well above every budget, so is the output's scale."""


@dataclass(eq=False)
class Target:
    """What all backends' results for one output are held to, with a row for each set of values."""

    exact: Array
    ulp: Array
    budget: Array
    unit: float
    judged: list[bool]
    """For each row, whether every budget is narrow enough to judge by. No other row can pass."""
    trivial: list[bool]
    special: Array | None = None
    """Where it must hold an infinity or a NaN, or may hold anything."""
    scale: Scale | None = None
    """Of a graph, whose budget may be wide."""

    @classmethod
    def of(cls, case: Case, name: str, expected: Bounded) -> "Target | None":
        """With one row. None unless every element would be judged. A graph's must be finite."""
        dtype = DTYPES[case.outputs[name].dtype]
        own = cls.of_rows(expected.value.reshape(1, -1), expected.radius.reshape(1, -1), dtype)
        if own.judged[0] and not case.spec.graph:
            return own
        scale = Scale(case, name, own.exact[0], own.ulp[0], row_length(expected.shape))
        if own.special is not None or scale.unjudged(own.budget[0]).any():
            return None
        own.judged, own.scale = [True], scale if case.spec.graph else None
        return own

    @classmethod
    def of_rows(cls, exact: Array, radius: Array, dtype: DType) -> "Target":
        """For a single op."""
        ulp, sizes = spacing(exact, dtype), np.abs(exact)
        budget = doubt = budget_of(radius, ulp, dtype)
        special, largest, widest = None, _greatest(sizes, 1), _greatest(budget, 1)
        defined: Any = True
        if not _greatest(largest + widest) < np.inf:
            special, counts = ~(sizes + budget < np.inf), budget < np.inf
            largest, defined = _greatest(np.where(counts, sizes, 0), 1), counts.any(1)
            sizes, doubt = np.where(special, 0, sizes), np.where(special, 0, budget)
            widest = _greatest(doubt, 1)
        above = (sizes > 2 * widest[:, None]) & (exact > MASKING)
        judged = (np.add.reduce(above, 1) * _PLENTY > exact.shape[1]).tolist()
        if not all(judged):
            sharp = (doubt <= np.maximum(sizes / 2, 2 * ulp)).all(1) & defined
            judged = (sharp | judged).tolist()
        return cls(exact, ulp, budget, dtype.unit, judged, (largest == 0).tolist(), special)

    def errors(self, row: int, actual: Array) -> Errors:
        """Without their excess."""
        return Errors(
            0, self.exact[row], actual, self.budget[row], self.ulp[row], np.zeros(0), self.unit
        )

    def passed(self, actual: Array, signed_zeros: bool = False) -> list[Comparison | None]:
        """None says nothing of a row, which must then take the long way."""
        errors = np.abs(actual - self.exact)
        excess = errors / self.budget
        if self.special is not None:
            same = (actual == self.exact) | ((actual != actual) & (self.exact != self.exact))
            right = self.special & (same | ~(self.budget < np.inf))
            errors[right] = excess[right] = 0
        if signed_zeros:
            excess[(actual == 0) & (np.signbit(actual) != np.signbit(self.exact))] = np.inf
        found: list[Comparison | None] = []
        worst = zip(excess.argmax(1).tolist(), _greatest(errors, 1).tolist(), strict=True)
        for row, (at, largest) in enumerate(worst):
            clear = self.judged[row] and excess[row, at] <= 1
            if not clear or (self.scale and self.scale.in_question(errors[0], self.budget[0])):
                found.append(None)
                continue
            exact, value, budget, ulp, most = (
                float(own[row, at]) for own in (self.exact, actual, self.budget, self.ulp, excess)
            )
            element, trivial = Element(at, exact, value, budget, ulp, self.unit), self.trivial[row]
            found.append(
                Comparison(Verdict.PASS, most, element, trivial=trivial, largest_error=largest)
            )
        return found
