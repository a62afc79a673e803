"""Running cases on a backend and judging what comes back."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.runner import Execution, OutOfTime, Runner

GLARING = 256
"""An error of this many budgets is no matter of rounding."""
_EXACT_TERMS = 24
"""About this many ones in a sum stay well below 256, where bfloat16 stops counting."""


@dataclass(frozen=True)
class Outcome:
    """One route of one backend on one case."""

    case: Case
    execution: Execution
    comparisons: Mapping[str, Comparison] = field(default_factory=dict)
    varied: tuple[str, ...] = ()
    """The outputs whose bits differed between repeats."""

    @cached_property
    def output(self) -> str:
        """The output with the gravest verdict: the first forward one, or the worst gradient."""
        if len(self.comparisons) <= 1:
            return next(iter(self.comparisons), "output")

        def order(name: str) -> tuple[int, bool, float]:
            found, gradient = self.comparisons[name], name.startswith("grad_")
            return found.verdict.rank, gradient, -found.excess if gradient else 0

        return min(self.comparisons, key=order, default="output")

    def of(self, output: str) -> Comparison:
        """A crash, hang or exception counts against every output."""
        if (verdict := self.execution.verdict) is not None:
            return Comparison(
                verdict, math.inf if verdict.failed else 0, problem=self.execution.message
            )
        return self.comparisons.get(output) or Comparison(Verdict.UNSUPPORTED)

    @cached_property
    def verdict(self) -> Verdict:
        return self.of(self.output).verdict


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
    def glaring(self) -> bool:
        return self.comparison.excess >= GLARING


def gravest_of(outcomes: Sequence[Outcome]) -> Failure:
    """The gravest output of the gravest route, whether or not it fails."""
    outcome = gravest(outcomes)
    return Failure(outcome, outcome.output)


def failures(outcome: Outcome) -> list[Failure]:
    """A failing forward output, since the others follow from it; or else each failing gradient."""
    if not outcome.verdict.failed:
        return []
    gradients = [name for name in outcome.comparisons if name.startswith("grad_")]
    others = [name for name in gradients if outcome.of(name).verdict.failed]
    names = [outcome.output, *(others if outcome.output in gradients else ())]
    return [Failure(outcome, name) for name in dict.fromkeys(names)]


def gist(message: str) -> str:
    """An error message without the sizes and names that vary from case to case."""
    text = re.sub(r"[\[({][^\])}]*[\])}]|-?\d[\d.e+-]*|B?Float|Half|Double", "", message)
    return " ".join(text.split())[:200]


def check(runner: Runner, judge: Judge) -> list[Outcome]:
    """An outcome for each route."""
    try:
        if (case := runner.current(judge.case)) is not judge.case:
            judge = Judge(case, judge.max_ulp)
    except CaseError as error:
        return [Outcome(judge.case, Execution("", Verdict.UNSUPPORTED, error.problem))]
    return [_repeated(runner, judge, execution) for execution in runner.execute(judge.case)]


def check_batch(runner: Runner, judges: Sequence[Judge]) -> list[Outcome]:
    """The gravest outcome of each of some cases that differ only in their values."""
    if len(judges) == 1:
        return [gravest(check(runner, judges[0]))]
    executions = runner.execute_batch([judge.case for judge in judges])
    return [
        gravest([_repeated(runner, judge, execution) for execution in routes])
        for judge, routes in zip(judges, executions, strict=True)
    ]


def expects_determinism(case: Case, runner: Runner) -> bool:
    if runner.description.gpu:  # Its threads add with atomics, in any order.
        return case.deterministic and runner.backend.has_deterministic_mode
    return case.threads == 1 or case.deterministic


def differing(first: Execution, second: Execution) -> list[str]:
    """The outputs whose bits differ. One NaN is as good as another."""

    def same(a: Array, b: Array) -> bool:
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | ((a != a) & (b != b))).all())

    shared = [name for name in first.outputs if name in second.outputs]
    return [name for name in shared if not same(first.outputs[name][0], second.outputs[name][0])]


def _repeated(runner: Runner, judge: Judge, first: Execution) -> Outcome:
    """The gravest of the case's repeats."""
    case, outcome = judge.case, judged(runner, judge, first)
    if case.repeats == 1:
        return outcome
    varied: dict[str, None] = {}
    for _ in range(case.repeats - 1):
        if outcome.execution.verdict is not None or outcome.verdict == Verdict.WRONG:
            break
        try:
            again = runner.execute_again(case, first)
        except OutOfTime:  # What the batch has shown so far must not be lost.
            break
        if (changed := differing(first, again)) or again.verdict is not None:
            varied |= dict.fromkeys(changed)
            outcome = gravest([outcome, judged(runner, judge, again)])
    if not varied:
        return outcome
    comparisons = dict(outcome.comparisons)
    for name in varied if expects_determinism(case, runner) else ():
        # A result that is wrong only some of the time is still wrong.
        if name in comparisons and comparisons[name].verdict in (Verdict.PASS, Verdict.IMPRECISE):
            problem = f"the bits differ within {case.repeats} runs"
            comparisons[name] = Comparison(Verdict.NONDETERMINISTIC, math.inf, problem=problem)
    return replace(outcome, comparisons=comparisons, varied=tuple(varied))


def judged(runner: Runner, judge: Judge, execution: Execution, retry: bool = True) -> Outcome:
    case = judge.case
    if execution.verdict is not None:
        if execution.verdict.failed and judge.undefined_integers:
            execution = replace(execution, verdict=Verdict.UNDECIDED)
        return Outcome(case, execution)
    comparisons = {}
    for name in sorted(execution.outputs, key=[*case.outputs, *execution.outputs].index):
        found = judge.compare(name, *execution.outputs[name], runner.traits)
        if retry and found.ceiling_vacuous and DTYPES[case.dtype].narrow and not case.traced:
            with suppress(OutOfTime):
                if _miscounts(runner, _countable(case, name, execution.route), name):
                    found = replace(found, verdict=Verdict.WRONG)
        comparisons[name] = found
    return Outcome(case, execution, comparisons)


@lru_cache(4)  # Shrinking tries many values on one config.
def _miscounts(runner: Runner, countable: Case, output: str) -> bool:
    """Whether the config is wrong even on values that 16 bits add up exactly.

    Over a few hundred terms, a 16-bit ceiling excuses any result. This tells a narrow accumulator
    from a kernel that loses terms.
    """
    judge = Judge(countable)
    outcomes = (judged(runner, judge, run, retry=False) for run in runner.execute(judge.case))
    return any(outcome.of(output).verdict == Verdict.WRONG for outcome in outcomes)


def _countable(case: Case, output: str, route: str) -> Case:
    """The config on ones, with one tensor mostly zero."""
    tensors, case = case.operands, replace(case, route=route or None, repeats=1)
    thinned = (
        "grad_output"
        if output.startswith("grad_")
        else max((name for name in case.inputs if name in tensors), key=lambda n: tensors[n].size)
    )
    ones = {name: replace(tensor, data=np.ones(1)) for name, tensor in tensors.items()}
    tensor = tensors[thinned]
    terms = max(case.work, tensor.size) / max(math.prod(case.outputs[output].shape), 1)
    density = min(_EXACT_TERMS / terms, 1)
    pattern = Recipe("constant", 0, density=density).expand(tensor.size, DTYPES["float32"]) != 0
    pattern[-1:] = True
    return case.with_tensors(ones | {thinned: replace(tensor, data=pattern.astype(np.float32))})
