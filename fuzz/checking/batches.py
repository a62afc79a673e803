"""Whether the bits of a row depend on the rows beside it."""

from dataclasses import dataclass, replace

import numpy as np

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.runner import Runner

from .outcome import same_bits


@dataclass(frozen=True)
class Rows:
    """A case whose `dimensions` have the batch at `position`, run by one route."""

    runner: Runner
    case: Case
    position: int

    @classmethod
    def of(cls, runner: Runner, case: Case, route: str) -> "Rows | None":
        """None unless the first axis, of the first input and of the output, is a batch."""
        case = replace(case, grad_output=None, route=route or None, repeats=1)
        first, shape = next(iter(case.inputs)), case.outputs["output"].shape
        for position, dimension in enumerate(edits.dimensions(case)):
            leads = any(place[:2] == (first, 0) for place in dimension.places)
            if leads and not dimension.reduced and shape[:1] == (dimension.size,) and all(shape):
                return cls(runner, case, position)
        return None

    @property
    def count(self) -> int:
        return self.case.outputs["output"].shape[0]

    def first(self, count: int) -> Case | None:
        """The case on so many rows. Its own repeat if they are too few."""
        case, shape = edits.resized(self.case, self.position, count), self.case.outputs["output"][0]
        return case if case and case.outputs["output"].shape == (count, *shape[1:]) else None

    def result(self, count: int) -> Array | None:
        case = self.first(count)
        outputs = self.runner.execute(case)[0].outputs if case else {}
        right = (
            case
            and "output" in outputs
            and outputs["output"][0].shape == case.outputs["output"].shape
        )
        return outputs["output"][0] if right else None

    def independent(self, few: int, many: int) -> bool:
        """Whether the right results of the first rows are the same among few and among many."""
        found = []
        for case in filter(None, map(self.first, (few, many))):
            blank = np.zeros(case.outputs["output"].shape)
            found.append(Judge(case).errors("output", blank, frozenset()))
        a, b = found
        apart = np.abs(a.exact - b.exact[: a.exact.size])
        return not (apart > a.budget / 256).any()


def against_fewer_rows(runner: Runner, case: Case, route: str, actual: Array) -> Comparison | None:
    """The failure, if the first rows have other bits in a batch of their own."""
    if (rows := Rows.of(runner, case, route)) is None:
        return None
    for few in sorted({1, rows.count - 1} - {0, rows.count}):
        alone = rows.result(few)
        if (
            alone is not None
            and not same_bits(alone, actual[:few])
            and rows.independent(few, rows.count)
        ):
            problem = f"a row has other bits in a batch of {rows.count} than in one of {few}"
            return Comparison(
                Verdict.NONDETERMINISTIC, np.inf, problem=problem, cause="batch_dependent", rows=few
            )
    return None
