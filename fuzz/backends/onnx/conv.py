"""Convolutions in ONNX."""

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.ops.conv import conv_windows

from .node import Node, Writers, batched


def _convolution(case: Case) -> Node:
    weight, params = case.inputs["weight"].shape, case.params
    windows = conv_windows(case.inputs["input"].shape, weight, params)
    attributes = {
        "strides": params["stride"],
        "pads": [w.before for w in windows] + [w.after for w in windows],
        "dilations": params["dilation"],
        "group": params["groups"],
    }
    if transposed := "output_padding" in params:
        attributes["output_padding"] = params["output_padding"]
    shapes, unbatch = batched(case, len(weight))
    operator, results = "ConvTranspose" if transposed else "Conv", {"output": f"output{unbatch}"}
    return Node(operator, list(case.inputs), attributes, shapes=shapes, results=results)


OPS: Writers = {
    f"conv{kind}{rank}d": _convolution for kind in ("", "_transpose") for rank in (1, 2, 3)
}
