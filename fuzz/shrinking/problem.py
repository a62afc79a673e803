"""The simplest failure found so far, and the test of whether another case fails in the same way."""

import math
from collections.abc import Callable
from dataclasses import replace

from ulpfuzz.checking import Failure, Outcome, check, gist
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

_MAY_BECOME = {
    Verdict.IMPRECISE: (Verdict.WRONG,),
    Verdict.EXTREMAL: (Verdict.WRONG, Verdict.IMPRECISE),
}
_ALL_OR_NOTHING = Verdict.MEMORY, Verdict.NONDETERMINISTIC, Verdict.ADVISORY
_STILL_GLARING = 16
_CLEAR = 2
"""Shrinking stops short of the budget's edge, where a failure convinces nobody."""
_VANISHED = 0.5
_REMEMBERED_ELEMENTS = 1 << 22
"""The cases that were tried keep their arrays alive."""


class TimeIsUp(Exception):
    pass


class Problem:
    def __init__(self, runner: Runner, failure: Failure, max_ulp: float | None) -> None:
        self.runner, self.best, self.max_ulp = runner, failure, max_ulp
        self._glaring = failure.glaring and failure.kind != Verdict.IMPRECISE
        self._tried: dict[Case, list[Outcome]] = {}
        self._remembered = 0
        self.isolated = bool(failure.case.after)
        """Whether each attempt needs a fresh worker, since the kernel keeps state."""
        self.still_glaring = float(_STILL_GLARING)
        """A glaring error that falls below this many budgets has become another fault."""
        self.keeps: Callable[[Failure], bool] | None = None
        """Whether a failure still has what a smaller one must not lose, such as its cause."""
        self.deadline = float("inf")
        self.crashes: list[Failure] = []
        """Met on the way, when the failure itself is no crash."""

    @property
    def case(self) -> Case:
        return self.best.case

    def routes(self, case: Case, output: str = "") -> list[Failure]:
        """What each route gives for the output in question, whether or not it fails."""
        case = in_step(case, self.case)
        if (outcomes := self._tried.get(case)) is None:
            if self.runner.clock() > self.deadline:
                raise TimeIsUp
            if self._remembered > _REMEMBERED_ELEMENTS:
                self._tried, self._remembered = {}, 0
            self._remembered += case.size + math.prod(case.outputs["output"].shape)
            if self.isolated:
                self.runner.refresh()
            judge = Judge(case, self.max_ulp)
            outcomes = check(self.runner, judge)
            if not self.isolated and any(o.verdict == Verdict.CRASH for o in outcomes):
                # An earlier attempt may have corrupted that worker's memory. Ask a new one.
                self.runner.refresh()
                outcomes = check(self.runner, judge)
            self._tried[case] = [replace(outcome, judge=None) for outcome in outcomes]
            if self.best.kind != Verdict.CRASH:
                self.crashes += [
                    Failure(o, "output") for o in outcomes if o.verdict == Verdict.CRASH
                ]
        return [Failure(o, output or self.best.output) for o in outcomes]

    def _glares(self, failure: Failure) -> bool:
        """Whether only a glaring error is this fault. In another dtype, budgets do not compare."""
        return self._glaring and failure.case.dtype == self.case.dtype

    def _alike(self, failure: Failure, may_change: bool) -> bool:
        old, new = self.best.comparison, failure.comparison
        if new.verdict != old.verdict:
            if not may_change or new.verdict not in _MAY_BECOME.get(old.verdict, ()):
                return False
        elif old.verdict in (Verdict.ERROR, Verdict.WRONG) and _nature(old.problem) != _nature(
            new.problem
        ):
            return False
        if old.cause or new.cause:
            return new.cause == old.cause
        if old.ensemble and not new.ensemble:
            return new.excess >= _CLEAR
        return new.excess >= min(
            old.excess, self.still_glaring if self._glares(failure) else _CLEAR
        )

    def failing(
        self, case: Case | None, may_change: bool = True, output: str = ""
    ) -> Failure | None:
        """The failure of `case`, if it is this problem's. With `may_change`, it may worsen."""
        alike = [f for f in self.routes(case, output) if self._alike(f, may_change)] if case else []
        return min(alike, key=lambda failure: failure.kind.rank, default=None)

    def consider(self, case: Case | None, may_change: bool = True, output: str = "") -> bool:
        """Adopt `case` if it fails in the same way. Passes offer only simpler cases."""
        if case == self.case or (failure := self.failing(case, may_change, output)) is None:
            return False
        if self.keeps and not self.keeps(failure):
            return False
        self._glaring = self._glares(failure) or (failure.glaring and failure.kind == Verdict.WRONG)
        self.best = failure
        return True

    def gone(self, failure: Failure) -> bool:
        """Whether a route's result shows the fault to be absent. Unsupported shows nothing."""
        new, old = failure.comparison, self.best.kind
        if new.verdict == Verdict.UNSUPPORTED:
            return False
        if self.best.comparison.ensemble:
            return not new.verdict.failed
        if self.best.outcome.execution.verdict is not None or old in _ALL_OR_NOTHING:
            return new.verdict != old
        # Beneath a glaring error, a slight one is another fault.
        return new.excess < (self.still_glaring if self._glares(failure) else _VANISHED)

    def vanishes(self, case: Case | None) -> bool:
        ran = [f for f in self.routes(case) if f.kind != Verdict.UNSUPPORTED] if case else []
        return bool(ran) and all(map(self.gone, ran))


def in_step(case: Case, before: Case) -> Case:
    """The case with its new config in those earlier calls that had the config of `before`."""
    if not case.after or case.after != before.after or case.config == before.config:
        return case
    alone, calls = replace(case, after=()), []
    for seed, earlier in enumerate(case.after):
        alike = replace(earlier, route=before.route).config == before.config
        twin = edits.with_plain_values(alone, seed + 1) if alike else None
        calls.append(replace(twin, repeats=earlier.repeats) if twin else earlier)
    return replace(case, after=tuple(calls))


def _nature(problem: str) -> str:
    return problem.partition(" ")[0] if problem.startswith(("shape", "dtype")) else gist(problem)
