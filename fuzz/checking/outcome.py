"""What came of a case on a backend."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.execution import Execution

GLARING = 256
"""An error of this many budgets is no matter of rounding."""


def order_of(output: str) -> int:
    """Of the derivative that an output is, or 0."""
    if output.startswith("tangent_"):
        return 1 + order_of(output.removeprefix("tangent_"))
    return int(output.startswith("grad_"))


@dataclass(frozen=True)
class Outcome:
    """One route of one backend on one case."""

    case: Case
    execution: Execution
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    varied: tuple[str, ...] = ()
    """The outputs whose bits differed between repeats."""
    judge: Judge | None = field(default=None, compare=False, repr=False)
    """It holds the evaluated reference, which an experiment on this outcome needs again."""

    @cached_property
    def output(self) -> str:
        """The output with the gravest verdict: the first forward one, or the worst gradient."""
        if len(self.comparisons) <= 1:
            return next(iter(self.comparisons), "output")

        def order(name: str) -> tuple[float, int, float]:
            found, derivative = self.comparisons[name], order_of(name)
            # One output that passes does not make up for another that could not be judged.
            rank = Verdict.PASS.rank - 0.5 if found.unjudged else found.verdict.rank
            return rank, derivative, -found.excess if derivative else 0

        return min(self.comparisons, key=order, default="output")

    def of(self, output: str) -> Comparison:
        """A crash, hang or exception counts against every output."""
        if (verdict := self.execution.verdict) is not None:
            cause = "".join(cause for cause, _ in self.execution.damage)
            excess = math.inf if verdict.failed else 0
            return Comparison(verdict, excess, problem=self.execution.message, cause=cause)
        return self.comparisons.get(output) or Comparison(Verdict.UNSUPPORTED)

    @cached_property
    def verdict(self) -> Verdict:
        return self.execution.verdict or self.of(self.output).verdict


def gravest(outcomes: Sequence[Outcome]) -> Outcome:
    return min(outcomes, key=lambda outcome: outcome.verdict.rank)


@dataclass(frozen=True)
class Failure:
    """One output of an outcome. It is usually one that fails."""

    outcome: Outcome
    output: str

    @property
    def case(self) -> Case:
        return self.outcome.case

    @property
    def comparison(self) -> Comparison:
        return self.outcome.of(self.output)

    @property
    def kind(self) -> Verdict:
        return self.comparison.verdict

    @property
    def failed(self) -> bool:
        return self.kind.failed

    @property
    def glaring(self) -> bool:
        return self.comparison.excess >= GLARING


def gravest_of(outcomes: Sequence[Outcome]) -> Failure:
    """The gravest output of the gravest route, whether or not it fails."""
    outcome = gravest(outcomes)
    return Failure(outcome, outcome.output)


def failures(outcome: Outcome) -> list[Failure]:
    """A failing forward output, since the others follow from it; or else each failing derivative
    of the lowest order that fails.
    """
    if not outcome.verdict.reported:
        return []
    gradients = [
        name for name in outcome.comparisons if 0 < order_of(name) == order_of(outcome.output)
    ]
    # Beside a failure, an advisory gradient would only be one more thing to read.
    others = [
        k
        for k in gradients
        if outcome.of(k).verdict.failed or outcome.of(k).verdict == outcome.verdict
    ]
    names = [outcome.output, *(others if outcome.output in gradients else ())]
    return [Failure(outcome, name) for name in dict.fromkeys(names)]


def gist(message: str) -> str:
    """An error message without the sizes and names that vary from case to case."""
    text = re.sub(r"[\[({][^\])}]*[\])}]|-?\d[\d.e+-]*|B?Float|Half|Double", "", message)
    return " ".join(text.split())[:200]


def same_bits(a: Array, b: Array) -> bool:
    """One NaN is as good as another."""
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | ((a != a) & (b != b))).all())
