"""A graph: ops that feed each other, as data.

Node number n gives the value `step_n`, and `step_n_indices` if it has that output too. Every other
value is an input of the case, or a constant.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from .snippet import Snippet
from .tensor import Tensor

Inputs = Mapping[str, Tensor]
Params = Mapping[str, Any]

UNDECIDED_SHARE = 0.01
"""Of an output's elements, so many may be beyond judging in one that passes."""
SAMPLED = "sampled"
"""The op of a node that stands for a whole reference which could not be traced."""


class Node(NamedTuple):
    op: str
    inputs: Mapping[str, str]
    """For each input of the op, the name of the value that it takes."""
    params: Params = {}
    """Those that are fixed. Unless the graph was traced, the case has the others."""


class Extent(NamedTuple):
    """The length of an axis: a multiple of a named size, or else just `factor`."""

    size: str
    factor: int = 1


@dataclass(frozen=True)
class Interface:
    """How a user's kernel, or a snippet, is called."""

    shapes: Mapping[str, tuple[Extent, ...]]
    """For each of its tensors."""
    params: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The choices of each keyword argument. The first is its default."""
    gradients: tuple[str, ...] = ()
    """The tensors that require one."""
    structured: tuple[str, ...] = ()
    """The tensors that hold no free numbers, such as masks and indices."""
    traits: tuple[str, ...] = ()
    undecided: float = UNDECIDED_SHARE
    like_eager: bool | None = None
    """Whether eager PyTorch's errors in 16 bits excuse its own. With None, only equal ones do."""
    snippet: Snippet | None = None
    """In place of a user's kernel: the lines that every PyTorch backend can run."""


Retrace = Callable[[Interface, Inputs, Params], tuple["Graph", Inputs]]
"""Traces a reference on other arguments, once it has made them valid. Raises `CaseError`."""


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]
    """For each output of the case, the name of its value."""
    constants: Mapping[str, Tensor] = field(default_factory=dict)
    interface: Interface | None = None
    """Present if the graph was traced from a snippet, or from the reference of a user's kernel."""
    traced_on: str = ""
    """The digest of the arguments of that trace. A reference may branch on their values."""
    retrace: Retrace | None = None
    """Absent once the graph has left the process that can reach the reference."""

    @cached_property
    def wiring(self) -> object:
        """What tells two graphs apart. A traced one follows from its case's arguments."""
        if self.interface:
            snippet = self.interface.snippet
            return (snippet.lines, snippet.complex) if snippet else "traced"
        nodes = tuple((n.op, *n.inputs.items(), *n.params.items()) for n in self.nodes)
        return nodes, tuple(self.outputs.items()), tuple(self.constants.items())

    @property
    def sampled(self) -> bool:
        """Whether only sampled runs of the reference can say what its outputs are."""
        return any(node.op == SAMPLED for node in self.nodes[:1])

    def without(self, absent: Collection[str]) -> "Graph":
        """The graph without some optional inputs."""
        nodes = tuple(
            node._replace(inputs={k: v for k, v in node.inputs.items() if v not in absent})
            for node in self.nodes
        )
        return replace(self, inputs=tuple(k for k in self.inputs if k not in absent), nodes=nodes)

    def __reduce__(self) -> tuple[object, ...]:
        constants = {name: replace(tensor) for name, tensor in self.constants.items()}
        own = self.inputs, self.nodes, self.outputs, constants, self.interface, self.traced_on
        return Graph, own


def digest(tensors: Iterable[Tensor], params: Params) -> str:
    """Of the values and parameters that a trace holds for."""
    contents = [(tensor.config, tensor.contents) for tensor in tensors]
    return hashlib.sha1(repr((contents, sorted(params.items()))).encode()).hexdigest()


def value_name(number: int, output: str = "output") -> str:
    return f"step_{number}" if output == "output" else f"step_{number}_{output}"


def output_name(number: int) -> str:
    return "output" if number == 1 else f"output_{number}"


def suffix(number: int) -> str:
    """What follows the names of a node's own inputs and parameters in its case."""
    return f"_{number}" if number > 1 else ""


def updates_its_input(graph: Graph) -> bool:
    """Whether its one output is its first input with a slice replaced, as by `x[1:] = ...`."""
    last, (source, *others) = graph.nodes[-1], graph.outputs.values()
    returned = source == value_name(len(graph.nodes)) and not others
    return returned and last.op == "update" and last.inputs["input"] == graph.inputs[0]
