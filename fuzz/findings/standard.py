"""Whether a fault of a runtime is written into its standard's own function body."""

import math
from dataclasses import replace

from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

from .causes.cause import Cause

_ALIKE = 2
"""In errors. NumPy's `exp` and sums round a little differently from the runtime's."""
_OF_A_FORMULA = "one_pass_variance"
"""No single step can have this cause. Its error is luck, which only the same steps repeat."""


def _fails_alike(runner: Runner, failure: Failure, alone: bool, share: float) -> bool:
    ran, worst = failure.outcome.execution, failure.comparison.worst
    if (body := ran.program and runner.backend.function_body(ran.program, alone)) is None:
        return False
    result = runner.execute_again(failure.case, replace(ran, program=body))
    if worst is None or failure.output not in result.outputs:
        return ran.verdict == result.verdict == Verdict.ERROR
    values = result.outputs[failure.output][0]
    if values.shape != failure.case.outputs[failure.output].shape:
        return False
    value = values.flat[worst.index].item()
    apart, own = replace(worst, exact=value).error, replace(worst, actual=value).error
    return apart == 0 or (apart < share * min(own, worst.error) < math.inf and own > worst.budget)


def in_the_standard(runner: Runner, failure: Failure, cause: Cause | None = None) -> bool:
    """Whether the operator's body, put in its place, fails in the same way.

    The `onnx` package runs it with NumPy, so that a fault in one of the runtime's steps is not
    taken for the body's.
    """
    if failure.case.spec.graph:
        return False
    if _fails_alike(runner, failure, True, _ALIKE):
        return True
    return bool(cause and cause.name == _OF_A_FORMULA) and _fails_alike(runner, failure, False, 0)
