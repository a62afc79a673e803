"""Running cases on a backend and judging what comes back."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from types import MappingProxyType

import numpy as np

from ulpfuzz.arithmetic.traits import BATCH_INVARIANT
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.typical import may_be_random
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, portable
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.values import Recipe
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import Runner

from .batches import against_fewer_rows
from .fresh import confirms, suspicion
from .outcome import GLARING, Failure, Outcome, failures, gist, gravest, gravest_of, same_bits

__all__ = [
    "GLARING",
    "Failure",
    "Outcome",
    "check",
    "check_batch",
    "countable",
    "differing",
    "expects_determinism",
    "failures",
    "gist",
    "gravest",
    "gravest_of",
    "judged",
    "outcomes_of",
    "taken_together",
]

Passes = Mapping[str, Comparison]
"""The outputs of an execution that have passed with their batch."""

_NONE: Passes = MappingProxyType({})
_STEADY = Verdict.PASS, Verdict.ADVISORY, Verdict.IMPRECISE
_WORTH_OVERLAPPING = 1 << 16
_EXACT_TERMS = 24
"""About this many ones in a sum stay well below 256, where bfloat16 stops counting."""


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
    first = judges[0]
    if len(judges) == 1 and (first.case.traced or first.case.after):
        return [gravest(check(runner, first))]
    # On a small case, two busy processes only slow each other down.
    slow = first.case.work > _WORTH_OVERLAPPING or runner.description.gpu
    meanwhile = partial(first.prepare, runner.traits) if slow else None
    return outcomes_of(runner, judges, runner.execute_batch([j.case for j in judges], meanwhile))


def outcomes_of(
    runner: Runner, judges: Sequence[Judge], executions: Sequence[Sequence[Execution]]
) -> list[Outcome]:
    """Typical error belongs to the config, so it is judged on one set of values."""
    if all(run.verdict == Verdict.UNSUPPORTED for runs in executions for run in runs):
        return [Outcome(own.case, runs[0]) for own, runs in zip(judges, executions, strict=True)]
    typical = next((judge for judge in judges if may_be_random(judge.case)), judges[0])
    # The first set of values has run by every route.
    by_route = [{run.route: run.outputs for run in routes} for routes in executions]
    passes = {
        route: Judge.passes(judges, [own.get(route, {}) for own in by_route], runner.traits)
        for route in by_route[0]
    }
    return [
        gravest(
            [_repeated(runner, judge, run, judge is typical, passes[run.route][n]) for run in runs]
        )
        for n, (judge, runs) in enumerate(zip(judges, executions, strict=True))
    ]


def expects_determinism(case: Case, runner: Runner) -> bool:
    if runner.description.gpu:  # Its threads add with atomics, in any order.
        return case.deterministic and runner.backend.has_deterministic_mode
    return case.threads == 1 or case.deterministic


def differing(first: Execution, second: Execution) -> list[str]:
    """The outputs whose bits differ."""
    shared = [name for name in first.outputs if name in second.outputs]
    return [
        name for name in shared if not same_bits(first.outputs[name][0], second.outputs[name][0])
    ]


def _repeated(
    runner: Runner, judge: Judge, first: Execution, together: bool = True, passes: Passes = _NONE
) -> Outcome:
    """The gravest of the case's repeats."""
    case, outcome = judge.case, judged(runner, judge, first, together=together, passes=passes)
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
            outcome = gravest([outcome, judged(runner, judge, again, together=together)])
    if not varied:
        return outcome
    comparisons = dict(outcome.comparisons)
    for name in varied if expects_determinism(case, runner) else ():
        # A result that is wrong only some of the time is still wrong.
        if name in comparisons and comparisons[name].verdict in _STEADY:
            problem = f"the bits differ within {case.repeats} runs"
            comparisons[name] = Comparison(Verdict.NONDETERMINISTIC, math.inf, problem=problem)
    return replace(outcome, comparisons=comparisons, varied=tuple(varied))


def judged(
    runner: Runner,
    judge: Judge,
    execution: Execution,
    together: bool = True,
    passes: Passes = _NONE,
) -> Outcome:
    """With `together`, it also tests an output as a whole."""
    case, judge.sampler = judge.case, runner.sample
    if execution.verdict is not None:
        if execution.verdict.failed and judge.undefined_integers:
            execution = replace(execution, verdict=Verdict.UNDECIDED)
        return Outcome(case, execution)
    comparisons = {}
    for name in (
        name for name in {**case.outputs, **execution.outputs} if name in execution.outputs
    ):
        found = passes.get(name) or judge.compare(name, *execution.outputs[name], runner.traits)
        if found.ceiling_vacuous and DTYPES[case.dtype].narrow and not case.traced:
            with suppress(OutOfTime):
                if _miscounts(runner, countable(case, name, execution.route), name):
                    found = replace(found, verdict=Verdict.WRONG)
        comparisons[name] = found
        if together and found.verdict.within_budget:
            with suppress(OutOfTime):
                own = taken_together(lambda: (runner, case), judge, execution, name, runner.traits)
                if own:  # It has seen only a sample of the elements.
                    comparisons[name] = replace(own, largest_error=found.largest_error)
    # A wrong result says more, and fails a run as surely.
    if execution.damage and all(c.verdict != Verdict.WRONG for c in comparisons.values()):
        comparisons["output"] = _damaged(execution)
    return Outcome(case, execution, comparisons, judge=judge)


def taken_together(
    rerun: Callable[[], tuple[Runner, Case]],
    judge: Judge,
    run: Execution,
    name: str,
    traits: frozenset[str],
) -> Comparison | None:
    """What is wrong with an output whose every element is within its budget.

    That takes further runs. `rerun` gives their runner, and the case as that needs it.
    """
    actual = run.outputs[name][0]
    suspected = suspicion(judge, name, actual, traits)
    if suspected and confirms(*rerun(), run.route, name, suspected):
        return suspected
    if name == "output" and BATCH_INVARIANT in (*traits, *judge.case.traits):
        return against_fewer_rows(*rerun(), run.route, portable(actual))
    return None


def _damaged(run: Execution) -> Comparison:
    cause, name = min(run.damage)  # Out of bounds comes first.
    problem = (
        f"wrote beside its input `{name}`"
        if cause == "out_of_bounds"
        else f"changed its input `{name}`"
    )
    return Comparison(Verdict.MEMORY, math.inf, problem=f"the kernel {problem}", cause=cause)


@lru_cache(4)  # Shrinking tries many values on one config.
def _miscounts(runner: Runner, counted: Case, output: str) -> bool:
    """Whether the config is wrong even on values that 16 bits add up exactly.

    Over a few hundred terms, a 16-bit ceiling excuses any result. This tells a narrow accumulator
    from a kernel that loses terms.
    """
    judge = Judge(counted, sampler=runner.sample).only_for(output)
    results = (run.outputs[output] for run in runner.execute(counted) if output in run.outputs)
    return any(
        judge.compare(output, *own, runner.traits).verdict == Verdict.WRONG for own in results
    )


def countable(case: Case, output: str, route: str) -> Case:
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
