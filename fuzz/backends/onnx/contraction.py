"""Sums over named indices in ONNX."""

from .node import Writers, plain

OPS: Writers = {"einsum": lambda case: plain("Einsum", case, equation=case.params["equation"])}
