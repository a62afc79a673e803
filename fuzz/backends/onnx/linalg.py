"""Matrix products in ONNX."""

import math
from functools import partial

from ulpfuzz.strategies.case import Case

from .node import Node, Writers, float_attribute, plain


def _linear(case: Case) -> Node:
    *batch, terms = case.inputs["input"].shape
    if len(batch) == 1:
        return Node("Gemm", list(case.inputs), {"transB": 1})
    return Node(
        "Gemm",
        list(case.inputs),
        {"transB": 1},
        shapes={"input": (math.prod(batch), terms)},
        results={"output": f"output.reshape({list(case.outputs['output'].shape)})"},
    )


def _addmm(case: Case) -> Node:
    scalars = {name: float_attribute(case, name) for name in case.changed_params}
    return Node("Gemm", ["mat1", "mat2", *(["input"] if case.params["beta"] else [])], scalars)


OPS: Writers = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), partial(plain, "MatMul")),
    "linear": _linear,
    "addmm": _addmm,
}
