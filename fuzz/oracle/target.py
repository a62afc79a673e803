"""The common case of judging, in a few steps: an output that is plainly within its budget."""

from dataclasses import dataclass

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
    """What all backends' results for one output are held to."""

    exact: Array
    ulp: Array
    budget: Array
    unit: float
    trivial: bool = False
    scale: Scale | None = None
    """Of a graph, whose budget may be wide."""
    special: Array | None = None
    """The positions that must hold an infinity or a NaN, or may hold anything."""
    _last: tuple[bytes, Comparison] | None = None

    @classmethod
    def of(cls, case: Case, name: str, expected: Bounded) -> "Target | None":
        """None unless every element would be judged. A graph's must also be finite."""
        exact, dtype = expected.value.ravel(), DTYPES[case.outputs[name].dtype]
        radius = expected.radius.ravel()
        if not case.spec.graph and (plain := cls.of_rows(exact[None], radius[None], dtype)[0]):
            return plain
        ulp, largest = spacing(exact, dtype), _greatest(np.abs(exact))
        budget = budget_of(radius, ulp, dtype)
        scale = Scale(case, name, exact, ulp, row_length(expected.shape))
        if not largest + _greatest(budget) < np.inf or scale.unjudged(budget).any():
            return None
        return cls(
            exact, ulp, budget, dtype.unit, bool(largest == 0), scale if case.spec.graph else None
        )

    @classmethod
    def of_rows(cls, exact: Array, radius: Array, dtype: DType) -> "list[Target | None]":
        """For each row of a single op's output in which every budget is plainly narrow enough."""
        ulp, sizes = spacing(exact, dtype), np.abs(exact)
        budget = doubt = budget_of(radius, ulp, dtype)
        special = None
        if not _greatest(sizes, None) + _greatest(budget, None) < np.inf:
            special = ~(sizes + budget < np.inf)
            sizes, doubt = np.where(special, 0, sizes), np.where(special, 0, budget)
        above = (sizes > 2 * _greatest(doubt, 1, keepdims=True)) & (exact > MASKING)
        plain = np.add.reduce(above, 1) * _PLENTY > exact.shape[1]
        found: list[Target | None] = [None] * len(exact)
        for row in np.flatnonzero(plain).tolist():
            own = (
                None if special is None or not special[row].any() else np.flatnonzero(special[row])
            )
            found[row] = cls(exact[row], ulp[row], budget[row], dtype.unit, special=own)
        return found

    def flips_a_zero(self, actual: Array) -> bool:
        return bool(((actual == 0) & (np.signbit(actual) != np.signbit(self.exact))).any())

    def errors(self, actual: Array) -> Errors:
        """Without their excess."""
        return Errors(0, self.exact, actual, self.budget, self.ulp, np.zeros(0), self.unit)

    def passed(self, actual: Array) -> Comparison | None:
        bits = actual.tobytes()
        if self._last and self._last[0] == bits:  # Routes and backends often agree.
            return self._last[1]
        errors = np.abs(actual - self.exact)
        excess = errors / self.budget
        if (special := self.special) is not None:
            due, given = self.exact[special], actual[special]
            same = (given == due) | ((given != given) & (due != due))
            if (~same & (self.budget[special] < np.inf)).any():
                return None
            errors[special] = excess[special] = 0
        if not excess[at := int(excess.argmax())] <= 1:
            return None
        if self.scale and self.scale.in_question(errors, self.budget):
            return None
        exact, value = float(self.exact[at]), float(actual[at])
        worst = Element(at, exact, value, float(self.budget[at]), float(self.ulp[at]), self.unit)
        largest = float(_greatest(errors))
        found = Comparison(
            Verdict.PASS, float(excess[at]), worst, trivial=self.trivial, largest_error=largest
        )
        self._last = bits, found
        return found
