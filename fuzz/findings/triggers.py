"""Finding out what a failure needs, by undoing one thing at a time."""

from dataclasses import replace

from ulpfuzz.checking import Failure, check
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.shrinking.edges import edges
from ulpfuzz.shrinking.features import (
    SHORT,
    Axis,
    Feature,
    Trigger,
    data_features,
    features,
    undone_with_room,
)
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits


def find_triggers(problem: Problem) -> tuple[Trigger, ...]:
    """Undo one thing at a time, and keep those without which the failure vanishes."""
    case = problem.case
    found = [feature for feature in features(case) if _is_trigger(problem, feature)]
    # An input must be present for its layout to matter, which is no second trigger.
    explained = {feature.subject for feature in found if feature.trigger.axis == Axis.PATH}
    triggers = [
        f.trigger for f in found if f.subject != f.trigger.name or f.subject not in explained
    ]
    if problem.best.output.startswith("tangent_"):  # Without them there is no such output.
        triggers += [f.trigger for f in features(case) if f.trigger.name == _direction(problem)]
    own = problem.best.outcome.execution.route
    others = [f for f in problem.routes(case) if f.outcome.execution.route != own]
    if any(map(problem.gone, others)):
        triggers.append(Trigger(Axis.ARGUMENT, "route", own))
    if not any(trigger.name == "non-finite" for trigger in triggers):
        triggers += [feature.trigger for feature in data_features(case) if _needs(problem, feature)]
    return tuple(triggers)


def _direction(problem: Problem) -> str:
    return "second_tangents" if problem.best.output == "tangent_tangent_output" else "tangents"


def variant_triggers(problem: Problem) -> tuple[Trigger, ...]:
    """The optimiser or instruction set, if the backend's variant without it gets the case right."""
    runner, route = problem.runner, problem.best.outcome.execution.route
    if not runner.backend.contrast or (variant := runner.contrast()) is None:
        return ()
    name, without = runner.backend.contrast.trigger, runner.backend.contrast.row.name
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
        # A kernel's constraints may rule a tiny case out.
        return problem.vanishes(feature.undone()) or any(e.wrong > SHORT for e in edges(problem))
    # Small integers now and then tie or cancel, and so show a fault that needs such values.
    return sum(problem.vanishes(edits.with_plain_values(problem.case, s)) for s in range(3)) >= 2
