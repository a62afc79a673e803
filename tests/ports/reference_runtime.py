"""ONNX's backend interface over its reference evaluator, with a `Neg` that does nothing."""

from types import SimpleNamespace

from onnx.reference import ReferenceEvaluator

__version__ = "1.2.3"


def prepare(model):
    for node in model.graph.node:
        node.op_type = "Identity" if node.op_type == "Neg" else node.op_type
    evaluator, names = ReferenceEvaluator(model), [own.name for own in model.graph.input]
    return SimpleNamespace(
        run=lambda given: evaluator.run(None, dict(zip(names, given, strict=True)))
    )
