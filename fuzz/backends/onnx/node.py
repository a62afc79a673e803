"""What each family file gives for an op: one ONNX node, and how a case's tensors map to it."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.tensor import Tensor

from ..base import literal, unless


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: Sequence[str]
    attributes: Mapping[str, object] = field(default_factory=dict)
    outputs: Sequence[str] = ("output",)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """The inputs that the node takes in another shape."""
    constants: Mapping[str, str] = field(default_factory=dict)
    """Inputs that are always initializers, as NumPy expressions."""
    fillers: Mapping[str, Tensor] = field(default_factory=dict)
    """Neutral values for inputs that the node requires and the case leaves out."""
    written: Sequence[str] = ()
    """Inputs that the kernel updates in place, which must not be initializers."""
    has_bfloat16: bool = False
    opset: int = 22
    earlier: Sequence["Node"] = ()
    """Of a graph, the nodes before this one."""
    results: Mapping[str, str] = field(default_factory=lambda: {"output": "output"})
    """The case's outputs, as expressions of the node's."""

    @property
    def statement(self) -> str:
        attributes = ", ".join(
            f"{key} = {json.dumps(value)}" for key, value in self.attributes.items()
        )
        operator = self.operator + (f" <{attributes}>" if attributes else "")
        inputs = (name or '""' for name in self.inputs)
        return f"{', '.join(self.outputs)} = {operator} ({', '.join(inputs)})"


Writers = dict[str, Callable[[Case], Node]]


def float_attribute(case: Case, name: str) -> float:
    value = float(case.arguments[name])
    exact = case.dtype != "float64" or float(np.float32(value)) == value
    unless(exact, f"ONNX holds {name} in float32, too coarse for a float64 case")
    return value


def plain(operator: str, case: Case, **attributes: object) -> Node:
    """A node that takes the case's inputs as they are."""
    dtypes = {tensor.dtype for tensor in case.inputs.values()}
    unless(dtypes == {case.outputs["output"].dtype}, "ONNX does not promote dtypes")
    return Node(operator, list(case.inputs), attributes)


def scalars(case: Case, **values: object) -> dict[str, str]:
    """Constants of the case's dtype."""
    return {name: f'np.array({literal(value)}, "{case.dtype}")' for name, value in values.items()}


def integers(**values: Sequence[int]) -> dict[str, str]:
    return {name: f"np.array({list(value)}, np.int64)" for name, value in values.items()}


def has_nan(case: Case) -> bool:
    return any(math.isnan(tensor.magnitude) for tensor in case.inputs.values())


def batched(case: Case, rank: int) -> tuple[dict[str, Shape], str]:
    """The shape to give an input that lacks its batch axis, and the index that removes it again."""
    shape = case.inputs["input"].shape
    return ({}, "") if len(shape) == rank else ({"input": (1, *shape)}, "[0]")
