"""The quantised ops in ONNX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES

from ..base import unless
from .node import Node, Writers


def _conversion(case: Case) -> Node:
    attributes = {"axis": case.params["axis"], "block_size": case.params["block_size"]}
    if case.op == "dequantize":
        return Node("DequantizeLinear", list(case.inputs), attributes)
    attributes["output_dtype"] = DTYPES[case.params["dtype"]].onnx_code
    return Node("QuantizeLinear", list(case.inputs), attributes)


def _weight_only(case: Case) -> Node:
    """The form that exporters write, and that the optimiser may fuse."""
    unless(case.dtype == "float32", "in 16 bits, the standard rounds the weight")
    weight = Node("DequantizeLinear", ["weight", "scales"], {"axis": 0}, ["wide"])
    return Node("Gemm", ["input", "wide"], {"transB": 1}, earlier=[weight])


OPS: Writers = {
    "quantize": _conversion,
    "dequantize": _conversion,
    "int_mm": lambda case: Node("MatMulInteger", ["input", "mat2"]),
    "weight_int8pack_mm": _weight_only,
}
