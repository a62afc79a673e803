"""A graph under construction, with each node checked as it is added."""

from collections.abc import Collection, Mapping
from typing import Any

from ulpfuzz.strategies.dtypes import DTYPES, Shape
from ulpfuzz.strategies.graph import Graph, Node, value_name
from ulpfuzz.strategies.ops.graph import Step, resolved
from ulpfuzz.strategies.ops.structure import STRUCTURE
from ulpfuzz.strategies.tensor import Tensor

_LARGEST_WHOLE = 2**53
"""A graph holds its integers in float64."""


class Uncovered(Exception):
    """The reference does something that cannot be put into a graph, so it can only be sampled."""


class Builder:
    def __init__(self, inputs: Mapping[str, Tensor], gradients: Collection[str]) -> None:
        self._inputs, self.types = tuple(inputs), dict(inputs)
        self._constants: dict[str, Tensor] = {}
        self._nodes: list[Node] = []
        self._added: dict[object, str] = {}
        self._steps: list[Step] = []
        self.varying = set(gradients)
        """The values through which a gradient flows."""

    def step(self, op: str, sources: Mapping[str, str], **params: Any) -> Step:
        """Add a node. Raises `CaseError` if the op does not take these."""
        known = (self.types[name] for name in sources.values() if name in self._constants)
        sizes = [own.magnitude for own in known if not DTYPES[own.dtype].floating]
        sizes += [abs(own) for own in params.values() if type(own) is int]
        if max(sizes, default=0) >= _LARGEST_WHOLE:
            raise Uncovered("computes with a large integer")
        if type(params.get("dim")) is int and not all(
            self.types[k].shape for k in sources.values()
        ):
            raise Uncovered("names an axis of a tensor that has none")
        step = resolved(len(self._nodes) + 1, Node(op, sources, params), self.types, {})
        self._nodes.append(Node(op, step.sources, {name: step.params[name] for name in params}))
        self._steps.append(step)
        flows = op != "detach" and self.varying & set(sources.values())
        if flows and DTYPES[step.output.dtype].floating:
            self.varying.add(step.name)
        return step

    def add(self, op: str, sources: Mapping[str, str], **params: Any) -> str:
        """A node's value. An equal view is shared, but each cast rounds its own gradient."""
        key = op, tuple(sources.items()), repr(params)
        if key not in self._added or op not in STRUCTURE:
            self._added[key] = self.step(op, sources, **params).name
        return self._added[key]

    def constant(self, tensor: Tensor) -> str:
        if tensor not in self._added:
            name = self._added[tensor] = f"constant_{len(self._constants) + 1}"
            self._constants[name] = self.types[name] = tensor
        return self._added[tensor]

    def full(self, value: float, dtype: str, size: Shape = ()) -> str:
        if value != value:
            return self.constant(Tensor(dtype, size, Tensor.of(value).data))
        if not DTYPES[dtype].floating:
            value = bool(value) if dtype == "bool" else int(value)
        return self.add("full", {}, size=size, value=value + 0, dtype=dtype)

    def cast(self, value: str, dtype: str) -> str:
        if (own := self.types[value].dtype) == dtype:
            return value
        if own == "bool":
            one, zero = self.full(1, dtype), self.full(0, dtype)
            return self.add("where", {"condition": value, "input": one, "other": zero})
        if dtype == "bool":
            return self.add("ne", {"input": value, "other": self.full(0, own)})
        return self.add("to", {"input": value}, dtype=dtype)

    def reshaped(self, value: str, shape: Shape) -> str:
        same = self.types[value].shape == shape
        return value if same else self.add("reshape", {"input": value}, shape=shape)

    def joined(self, values: list[str], dim: int) -> str:
        if len(values) == 1:
            return values[0]
        halves = values[: len(values) // 2], values[len(values) // 2 :]
        first, second = (self.joined(half, dim) for half in halves)
        return self.add("cat", {"input": first, "other": second}, dim=dim)

    def detached(self, value: str) -> str:
        return self.add("detach", {"input": value}) if value in self.varying else value

    def graph(self, outputs: Mapping[str, str]) -> Graph:
        """Without the nodes and constants that no output needs."""
        wanted, kept = set(outputs.values()), []
        for step in reversed(self._steps):
            if any(value_name(step.number, name) in wanted for name in step.signature.outputs):
                kept.append(step)
                wanted.update(step.sources.values())
        names, nodes = {name: name for name in (*self._inputs, *self._constants)}, []
        for number, step in enumerate(reversed(kept), 1):
            node = self._nodes[step.number - 1]
            nodes.append(node._replace(inputs={k: names[v] for k, v in node.inputs.items()}))
            for name in step.signature.outputs:
                names[value_name(step.number, name)] = value_name(number, name)
        constants = {name: t for name, t in self._constants.items() if name in wanted}
        results = {name: names[value] for name, value in outputs.items()}
        return Graph(self._inputs, tuple(nodes), results, constants)
