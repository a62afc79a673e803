"""The order of the shrinking passes."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ulpfuzz.oracle.verdict import Verdict

from . import earlier_calls, edges, passes, value_passes
from .problem import Problem, TimeIsUp

Pass = Callable[[Problem], None]

_LARGE = 1 << 14
# Features go first: a failure survives their removal best while it has many values to show in.
_CONFIG: Sequence[Pass] = (
    passes.drop_steps,
    passes.undo_features,
    passes.fewer_tangents,
    value_passes.scale_down,
    value_passes.nan_for_infinity,
    passes.cut_all_dimensions,
    passes.halve_dimensions,
    edges.cut_sizes_together,
    edges.bisect_sizes,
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
    earlier_calls.drop_earlier_calls(problem)
    if problem.case.work > _LARGE:
        passes.drop_derivatives(problem)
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
    start, steps = problem.runner.clock(), None
    try:
        problem.deadline = start + seconds * _CONFIG_SHARE
        with suppress(TimeIsUp):
            steps = _shrink_config(problem)
        problem.deadline = start + seconds
        if problem.best.comparison.ensemble:  # It needs its random values.
            return steps is not None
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
