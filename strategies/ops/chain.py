"""Chains: the graphs that a name is enough to describe.

In the chain "transpose+matmul", each step feeds the first input of the next, or the input after a
dot, as in "transpose+matmul.other". From the second step on, inputs and parameters end in the
step's number, as in `other_2`.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from ..errors import CaseError, require, unknown
from ..graph import Graph, Node, suffix, value_name
from . import OPS
from .graph import NODE_OPS, graph_op
from .spec import Op

LONGEST_CHAIN = 8


def _node(number: int, text: str) -> Node:
    name, _, link = text.partition(".")
    if name not in NODE_OPS:
        raise CaseError("op", unknown("op", name, NODE_OPS))
    names = NODE_OPS[name].inputs
    if link and (number == 1 or link not in names):
        raise CaseError("op", unknown(f"{name} input", link, names if number > 1 else ()))
    inputs = {own: own + suffix(number) for own in names}
    if number > 1 and names:
        inputs[link or names[0]] = value_name(number - 1)
    return Node(name, inputs)


def _name(nodes: Sequence[Node]) -> str:
    """The ops, each with the input that the one before feeds, if that is not its first."""
    parts = []
    for number, node in enumerate(nodes, 1):
        links = [name for name, source in node.inputs.items() if source == value_name(number - 1)]
        first = not links or NODE_OPS[node.op].inputs[0] in links
        parts.append(node.op if first else f"{node.op}.{links[0]}")
    return "+".join(parts)


@lru_cache(1024)
def op_named(name: str) -> Op:
    """An op of `OPS`, or a chain. Raises `CaseError`."""
    if not isinstance(name, str) or "+" not in name:
        if name not in OPS:
            raise CaseError("op", unknown("op", name, OPS))
        return OPS[name]
    require(name.count("+") < LONGEST_CHAIN, "op", f"a chain has at most {LONGEST_CHAIN} ops")
    nodes = tuple(_node(number, text) for number, text in enumerate(name.split("+"), 1))
    sources = (source for node in nodes for source in node.inputs.values())
    inputs = tuple(source for source in sources if not source.startswith("step_"))
    return graph_op(name, Graph(inputs, nodes, {"output": value_name(len(nodes))}))


def named(graph: Graph) -> tuple[str, Graph | None]:
    """A name for a graph, and the graph unless that name describes it."""
    name, first = _name(graph.nodes), graph.nodes[0]
    if name in OPS:
        plain = all(own == source for own, source in first.inputs.items()) and not first.params
        return name, None if plain and graph.outputs == {"output": value_name(1)} else graph
    with suppress(CaseError):
        chain = op_named(name).graph
        if chain and chain.without(set(chain.inputs) - set(graph.inputs)).wiring == graph.wiring:
            return name, None
    return name, graph
