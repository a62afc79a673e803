"""What a reader is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.ops.chain import op_named
from ulpfuzz.strategies.tensor import Tensor

from ...network import declining


@dataclass(frozen=True)
class Seen:
    """A node as it ran."""

    operator: str
    inputs: Sequence[Array | None]
    attributes: Mapping[str, Any]
    opset: int

    @property
    def x(self) -> Array:
        return self.input(0)

    def input(self, position: int) -> Array:
        values = self.inputs[position]
        assert values is not None, "ONNX Runtime has checked that the required inputs are there"
        return values

    def optional(self, position: int) -> Array | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def setting(self, name: str, position: int) -> Any:
        """An attribute, or the input that later opsets have in its place."""
        given = self.optional(position)
        return self.attribute(name) if given is None else given.tolist()


@dataclass(frozen=True)
class Reading:
    case: Case
    arrange: Callable[[Array], Array] = np.asarray
    """Lays the node's first output out as the case's is."""


Readers = dict[str, Callable[[Seen], Reading]]


def reading(op: str, arrays: Sequence[Array | None], **params: Any) -> Reading:
    """`arrays` are in the order of the op's inputs."""
    named = zip(op_named(op).inputs, arrays, strict=False)
    with declining(op):
        case = Case(op, {k: Tensor.of(values) for k, values in named if values is not None}, params)
        case.check_values()
    return Reading(case)
