"""Attention in ONNX, which takes one batch axis and one of heads."""

import math
from dataclasses import replace

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node, Writers, float_attribute, plain


def _attention(case: Case) -> Node:
    query = case.inputs["query"].shape
    unless(case.arguments["scale"] > 0, "Attention takes the root of its scale")
    if "attn_mask" in case.inputs:
        mask = case.inputs["attn_mask"].shape
        unless(len(query) <= 4 and mask[-2] == query[-2], "its mask must have every row")
    shapes = {
        name: (math.prod(tensor.shape[:-3]), *(1, *tensor.shape)[-3:])
        for name, tensor in case.inputs.items()
    }
    node = plain(
        "Attention",
        case,
        is_causal=int(case.params["is_causal"]),
        scale=float_attribute(case, "scale"),
    )
    results = {"output": f"output.reshape({list(case.outputs['output'].shape)})"}
    return replace(node, shapes=shapes, results=results, opset=23)


OPS: Writers = {"scaled_dot_product_attention": _attention}
