"""Whether a fault of ONNX Runtime is written into the ONNX standard's own function body."""

import math
import re
from dataclasses import replace

from ulpfuzz.backends.onnx.backend import OnnxRuntime
from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

from .causes.cause import Cause

STANDARD = "onnx/onnx"
_ALIKE = 2
"""In errors. NumPy's `exp` and sums round a little differently from the runtime's."""
_OF_A_FORMULA = "one_pass_variance"
"""No single step can have this cause. Its error is luck, which only the same steps repeat."""
_SESSION = re.compile(r"session = ort\.InferenceSession.*")
_INLINED = """\
import onnx.inliner
import onnx.reference

def inlined(model):
    try:
        typed = onnx.shape_inference.infer_shapes(model)
        body = onnx.inliner.inline_selected_functions(typed, [], True, inline_schema_functions=True)
        assert len(body.graph.node) > len(model.graph.node)
        onnx.reference.ReferenceEvaluator(body)
    except Exception:
        raise NotImplementedError("no function body") from None
    return body

"""


def _fails_alike(runner: Runner, failure: Failure, source: str, share: float) -> bool:
    ran, worst = failure.outcome.execution, failure.comparison.worst
    assert ran.program is not None
    body = replace(ran, program=replace(ran.program, source=_INLINED + source))
    result = runner.execute_again(failure.case, body)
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
    program = failure.outcome.execution.program
    if not isinstance(runner.backend, OnnxRuntime) or failure.case.spec.graph or not program:
        return False
    evaluator = "session = onnx.reference.ReferenceEvaluator(inlined(model))"
    if _fails_alike(runner, failure, _SESSION.sub(evaluator, program.source), _ALIKE):
        return True
    if cause is None or cause.name != _OF_A_FORMULA:
        return False
    in_runtime = program.source.replace("Session(model.", "Session(inlined(model).")
    return _fails_alike(runner, failure, in_runtime, 0)
