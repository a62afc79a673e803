"""Indexed reads in ONNX."""

from .node import Node, Writers

OPS: Writers = {
    "gather": lambda case: Node("GatherElements", ["input", "index"], {"axis": case.params["dim"]}),
    "index_select": lambda case: Node("Gather", ["input", "index"], {"axis": case.params["dim"]}),
    "embedding": lambda case: Node("Gather", ["weight", "input"]),
}
