"""The order of the shrinking passes, and the search for a failure's triggers."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.findings.finding import Axis, Trigger
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits

from . import passes, value_passes
from .features import Feature, data_features, features, undone_with_room
from .problem import Problem, TimeIsUp

Pass = Callable[[Problem], None]

_LARGE = 1 << 14
# Features go first: a failure survives their removal best while it has many values to show in.
_CONFIG: Sequence[Pass] = (
    passes.drop_steps,
    passes.undo_features,
    value_passes.scale_down,
    value_passes.nan_for_infinity,
    passes.cut_all_dimensions,
    passes.halve_dimensions,
    passes.plainer_dtype,
    passes.plainer_storage,
    passes.plainer_layouts,
    passes.smaller_params,
    passes.trim_dimensions,
    passes.drop_axes,
    passes.merge_axes,
)
_ONCE: Sequence[Pass] = (passes.drop_steps, passes.undo_features, passes.plainer_dtype)
_CONFIG_SHARE = 0.8
"""Of the time. Without the rest, a case that is cut short would list thousands of random values."""


def _until_stuck(problem: Problem, steps: Sequence[Pass]) -> None:
    seen = set()
    while problem.case not in seen:
        seen.add(problem.case)
        for step in steps:
            step(problem)


def _shrink_config(problem: Problem) -> Sequence[Pass]:
    """Returns the passes that are worth another try once the values are simpler."""
    steps = _CONFIG
    if problem.case.work > _LARGE:
        passes.cut_all_dimensions(problem)
        passes.halve_dimensions(problem)
    if problem.runner.backend.compiles and problem.best.kind == Verdict.IMPRECISE:
        # Each try is a compile, and a rounding needs the same dtype and flags at every size.
        for step in _ONCE:
            step(problem)
        steps = [step for step in steps if step not in _ONCE]
    _until_stuck(problem, steps)
    return steps


def shrink(problem: Problem, seconds: float) -> bool:
    """Leave the simplest case in `problem.best`. False if time ran out first."""
    start, steps = time.monotonic(), None
    try:
        problem.deadline = start + seconds * _CONFIG_SHARE
        with suppress(TimeIsUp):
            steps = _shrink_config(problem)
        problem.deadline = start + seconds
        value_passes.amplify(problem)
        value_passes.simplify_values(problem)
        simplified = problem.case
        _until_stuck(problem, steps or _CONFIG)
        if problem.case != simplified:
            value_passes.simplify_values(problem)
    except TimeIsUp:
        return False
    finally:
        problem.deadline = float("inf")
    return True


def find_triggers(problem: Problem) -> tuple[Trigger, ...]:
    """Undo one thing at a time, and keep those without which the failure vanishes."""
    case = problem.case
    found = [feature for feature in features(case) if _is_trigger(problem, feature)]
    # An input must be present for its layout to matter, which is no second trigger.
    explained = {feature.subject for feature in found if feature.trigger.axis == Axis.PATH}
    triggers = [f.trigger for f in found if f.trigger.name not in explained]
    own = problem.best.outcome.execution.route
    others = [f for f in problem.routes(case) if f.outcome.execution.route != own]
    if any(map(problem.gone, others)):
        triggers.append(Trigger(Axis.ARGUMENT, "route", own))
    if not any(trigger.name == "non-finite" for trigger in triggers):
        triggers += [feature.trigger for feature in data_features(case) if _needs(problem, feature)]
    return tuple(triggers)


def variant_triggers(problem: Problem) -> tuple[Trigger, ...]:
    """The optimiser or instruction set, if the backend's variant without it gets the case right."""
    runner, route = problem.runner, problem.best.outcome.execution.route
    if not runner.backend.contrast or (variant := runner.contrast()) is None:
        return ()
    name, without = runner.backend.contrast
    outcomes = check(variant, Judge(replace(problem.case, route=route or None), problem.max_ulp))
    gone = all(problem.gone(Failure(outcome, problem.best.output)) for outcome in outcomes)
    return (Trigger(Axis.VARIANT, name, detail=f"gone on {without}"),) * gone


def _is_trigger(problem: Problem, feature: Feature) -> bool:
    if (undone := feature.undone()) is not None:
        return problem.vanishes(undone)
    pairs = undone_with_room(problem.case, feature)
    verdicts = [problem.vanishes(without) for larger, without in pairs if problem.failing(larger)]
    return bool(verdicts) and all(verdicts)


def _needs(problem: Problem, feature: Feature) -> bool:
    if feature.trigger.name == "size":
        return problem.vanishes(feature.undone())
    return all(problem.vanishes(edits.with_plain_values(problem.case, seed)) for seed in range(3))
