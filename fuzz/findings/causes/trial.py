"""One result of a kernel, and the means to try variations of its case."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from ulpfuzz.checking import Failure
from ulpfuzz.checking.fresh import suspicion
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.measuring import Errors
from ulpfuzz.oracle.typical import CLIP
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType
from ulpfuzz.workers.runner import Runner


class Trial:
    """Everything here is measured against the derived budget, whatever `--max-ulp` says."""

    def __init__(
        self,
        runner: Runner,
        judge: Judge,
        route: str,
        output: str,
        actual: Array,
        together: bool = False,
    ) -> None:
        """With `together`, a result also fails by its typical error."""
        self.together = together
        self.runner, self.case, self.route, self.output = runner, judge.case, route, output
        self._actual, self._judge = actual, judge.only_for(output)
        self._variations: dict[Case, Trial | None] = {}

    @classmethod
    def of(cls, runner: Runner, failure: Failure) -> "Trial | None":
        """None unless the failure is one of values."""
        run = failure.outcome.execution
        if failure.comparison.worst is None or failure.output not in run.outputs:
            return None
        actual, together = run.outputs[failure.output][0], bool(failure.comparison.ensemble)
        judge = failure.outcome.judge
        if judge is None or judge.case is not failure.case or judge.max_ulp is not None:
            judge = Judge(failure.case, sampler=runner.sample)
        return cls(runner, judge, run.route, failure.output, actual, together)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.case.outputs[self.output].dtype]

    @cached_property
    def errors(self) -> Errors:
        return self._judge.errors(self.output, self._actual, self.runner.traits)

    @cached_property
    def failing(self) -> Array:
        """Which elements are beyond their budget."""
        return self.errors.excess > 1

    def _atypical(self, judge: Judge, traits: Collection[str] = ()) -> bool:
        return self.together and bool(
            suspicion(judge, self.output, self._actual, self.runner.traits | set(traits))
        )

    @cached_property
    def fails(self) -> bool:
        return bool(self.failing.any()) or self._atypical(self._judge)

    @property
    def actual(self) -> Array:
        """The values of the elements that fail."""
        return np.asarray(self.errors.actual[self.failing])

    @property
    def exact(self) -> Array:
        """What they should be."""
        return np.asarray(self.errors.exact[self.failing])

    @cached_property
    def error(self) -> float:
        """The largest absolute error among the elements that are defined and finite."""
        errors = self.errors
        defined = np.isfinite(errors.exact) & (errors.budget < np.inf)
        apart = np.abs(errors.actual[defined].astype(float) - errors.exact[defined])
        return float(np.nan_to_num(apart, nan=np.inf).max(initial=0))

    @property
    def relative_error(self) -> float:
        """As a share of the output's largest element."""
        exact = self.errors.exact
        scale = float(np.abs(exact[np.isfinite(exact)]).max(initial=0))
        return self.error / scale if scale else 0

    def _judge_of(self, case: Case) -> Judge:
        return Judge(case, sampler=self.runner.sample)

    def _beside(self, judge: Judge, traits: Collection[str] = ()) -> Errors:
        return judge.errors(self.output, self._actual, self.runner.traits | set(traits))

    def within(self, *traits: str, sharply: bool = False) -> bool:
        """Whether a kernel with these further traits could give this result.

        A model that allows any result explains none `sharply`.
        """
        errors = self._beside(self._judge, traits)
        steps = any(trait.startswith("steps:") for trait in traits)
        if (errors.excess > 1).any() or (steps and self._atypical(self._judge, traits)):
            return False
        return not (sharply and self.fails) or bool((errors.budget[self.failing] < np.inf).any())

    @property
    def typical(self) -> bool:
        """Whether each error is one that independent roundings could well give."""
        deviation = self._judge.deviation(self.output, self.runner.traits, False)
        errors, first = self.errors, slice(deviation.size)
        apart = np.abs(errors.actual - errors.exact)[first]
        return not (apart > CLIP * np.hypot(deviation, errors.ulp[first])).any()

    def equals(self, other: Case | None) -> bool:
        """Whether this is the right result for another case, and not just within a wider budget."""
        if other is None or other.outputs.get(self.output) != self.case.outputs[self.output]:
            return False
        errors = self._beside(judge := self._judge_of(other).only_for(self.output))
        if self.together:
            return not ((errors.excess > 1).any() or self._atypical(judge))
        differs = (errors.budget < np.inf) & (errors.exact != self.errors.exact)
        return not (errors.excess > 1).any() and bool(differs[self.failing].any() or not self.fails)

    def tells_apart(self, other: Case | None) -> bool:
        """Whether it fails where the right result would not do for another case as well."""
        if other is None or not self.fails:
            return False
        if not self.failing.any():
            return self.equals(other)
        errors = self._beside(self._judge_of(other).only_for(self.output))
        alike = np.abs(errors.exact - self.errors.exact) <= errors.budget
        return bool((~alike & (errors.budget < np.inf))[self.failing].any())

    def run(self, case: Case | None) -> "Trial | None":
        """The same output of another case, by the same route. None if that gives no values."""
        if case is None or self.output not in case.outputs:
            return None
        if case not in self._variations:
            self._variations[case] = self._ran(case)
        return self._variations[case]

    def _ran(self, case: Case) -> "Trial | None":
        (run,) = self.runner.execute(replace(case, route=self.route or None))[:1]
        values, dtype = run.outputs.get(self.output, (None, ""))
        if values is None or not values.size or (values.shape, dtype) != case.outputs[self.output]:
            return None
        return Trial(
            self.runner, self._judge_of(case), self.route, self.output, values, self.together
        )

    def on_memory(self, pattern: str) -> "Trial | None":
        """The same case once more, with new memory filled with this pattern."""
        before, self.runner.pattern = self.runner.pattern, pattern
        try:
            return self._ran(self.case)
        finally:
            self.runner.pattern = before

    def passes(self, case: Case | None) -> bool:
        return (other := self.run(case)) is not None and not other.fails

    def right_in(self, dtype: str) -> bool:
        """Whether the error goes in a wider dtype. A backend may lack it, or round there too."""
        wide = self.run(edits.with_dtype(self.case, dtype))
        return wide is None or not wide.fails or wide.error < self.error / 16 < np.inf

    def fresh(self, *distributions: str, config: Case | None = None) -> Iterator["Trial"]:
        """The config on new values of ordinary size, from each distribution."""
        for seed, name in enumerate(distributions):
            if other := self.run(with_values(config or self.case, name, seed, scales=[1.0])):
                yield other

    def nearby(self, count: int) -> Iterator["Trial"]:
        """The case with each value moved by up to a quarter. Special values stay."""
        for seed in range(count):
            rng, values = np.random.default_rng(seed), {}
            for name, tensor in self.case.operands.items():
                numbers = edits.numbers(tensor)
                moved = numbers * rng.uniform(0.75, 1, numbers.size)
                values[name] = (
                    moved if DTYPES[tensor.dtype].floating else moved.astype(np.int64) | 1
                )
            if other := self.run(edits.with_numbers(self.case, values)):
                yield other
