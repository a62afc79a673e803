"""Whether a fault of ONNX Runtime is written into the ONNX standard's own function body."""

import re
from dataclasses import replace

from ulpfuzz.backends.onnx.backend import OnnxRuntime
from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Runner

STANDARD = "onnx/onnx"
_ALIKE = 0.125
"""Of the error. NumPy's `exp` and sums round a little differently from the runtime's."""
_SESSION = re.compile(r"session = ort\.InferenceSession.*")
_EVALUATOR = """\
import onnx.inliner
import onnx.reference

def function_body(model):
    try:
        typed = onnx.shape_inference.infer_shapes(model)
        body = onnx.inliner.inline_selected_functions(typed, [], True, inline_schema_functions=True)
        assert len(body.graph.node) > len(model.graph.node)
        return onnx.reference.ReferenceEvaluator(body)
    except Exception:
        raise NotImplementedError("no function body") from None

"""


def in_the_standard(runner: Runner, failure: Failure) -> bool:
    """Whether the body, evaluated by the `onnx` package with NumPy, fails in the same way."""
    ran, worst = failure.outcome.execution, failure.comparison.worst
    if not isinstance(runner.backend, OnnxRuntime) or failure.case.spec.steps or not ran.program:
        return False
    source = _EVALUATOR + _SESSION.sub("session = function_body(model)", ran.program.source)
    body = replace(ran, program=replace(ran.program, source=source))
    result = runner.execute_again(failure.case, body)
    if worst is None or failure.output not in result.outputs:
        return ran.verdict == result.verdict == Verdict.ERROR
    values = result.outputs[failure.output][0]
    if values.shape != failure.case.outputs[failure.output].shape:
        return False
    apart = replace(worst, exact=values.flat[worst.index].item()).error
    return apart == 0 or apart < _ALIKE * worst.error < float("inf")
