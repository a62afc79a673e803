"""A graph's steps as the nodes of one model."""

from collections.abc import Callable
from dataclasses import replace

from ulpfuzz.strategies.case import Case, case_of
from ulpfuzz.strategies.ops.graph import Step

from ..base import listed, literal, unless
from .node import Node, integers

_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}


def _slice(step: Step) -> Node:
    dim, start, length = step.params.values()
    bounds = integers(starts=[start], ends=[start + length], axes=[dim])
    return Node("Slice", ["input", *bounds], constants=bounds)


def _fill(step: Step) -> Node:
    value = f'np.array({literal(step.params["value"])}, "{step.output.dtype}")'
    return Node("Where", ["mask", "value", "input"], constants={"value": value})


_STRUCTURE: dict[str, Callable[[Step], Node]] = {
    "reshape": lambda s: Node("Reshape", ["input", "shape"], constants=integers(**s.params)),
    "permute": lambda step: Node("Transpose", ["input"], {"perm": list(step.params["dims"])}),
    "narrow": _slice,
    "cat": lambda step: Node("Concat", ["input", "other"], {"axis": step.params["dim"]}),
    "where": lambda step: Node("Where", ["condition", "input", "other"]),
    "masked_fill": _fill,
    **dict.fromkeys(_COMPARISONS, lambda s: Node(_COMPARISONS[s.op.name], ["input", "other"])),
}


def _own_node(step: Step, node_of: Callable[[Case], Node]) -> Node:
    dtypes = {step.output.dtype, *(tensor.dtype for tensor in step.inputs.values())}
    unless("bfloat16" not in dtypes, "no bfloat16 on the CPU")
    if step.op.family != "structure":
        return node_of(case_of(step))
    unless(step.op.name in _STRUCTURE, "no such ONNX operator")
    unless(len(dtypes - {"bool"}) == 1, "ONNX does not promote dtypes")
    unless(step.output.shape or "dims" not in step.params, "a Transpose needs an axis")
    return _STRUCTURE[step.op.name](step)


def linked(case: Case, node_of: Callable[[Case], Node]) -> Node:
    """The last node, with the others before it, and every name as the graph has it."""
    graph = case.spec.graph
    assert graph is not None
    results = {source: name for name, source in graph.outputs.items()}
    computed = results.keys() <= {step.name for step in case.steps}
    unless(computed and len(results) == len(graph.outputs), "each output needs a node of its own")
    sources = [source for step in case.steps for source in step.sources.values()]
    done: list[Node] = []
    for step in case.steps:
        node = _own_node(step, node_of)
        # A node may take an input in another shape only if nothing else reads that input.
        reshaped = (step.sources[name] for name in node.shapes if name in step.sources)
        own = all(source in case.inputs and sources.count(source) == 1 for source in reshaped)
        direct = node.results == {"output": "output"} and len(node.outputs) == 1
        unless(direct and own, f"{node.operator} needs other nodes around it")
        names = {name: name and f"{name}_of_{step.number}" for name in node.inputs}
        names |= {name: results.get(source, source) for name, source in step.sources.items()}
        done.append(
            replace(
                node,
                inputs=[names[name] for name in node.inputs],
                outputs=[results.get(step.name, step.name)],
                shapes={names[name]: shape for name, shape in node.shapes.items()},
                constants={names[name]: value for name, value in node.constants.items()},
                fillers={names[name]: tensor for name, tensor in node.fillers.items()},
            )
        )
    constants = {k: f'np.array({listed(t)}, "{t.dtype}")' for k, t in graph.constants.items()}
    return replace(
        done[-1],
        earlier=done[:-1],
        shapes={name: shape for node in done for name, shape in node.shapes.items()},
        constants=constants | {name: v for node in done for name, v in node.constants.items()},
        fillers={name: tensor for node in done for name, tensor in node.fillers.items()},
        opset=max(node.opset for node in done),
        results={name: name for name in graph.outputs},
    )
