"""A chain as one graph."""

from collections.abc import Sequence
from dataclasses import replace

from ulpfuzz.strategies.case import Case

from ..base import unless
from .node import Node


def linked(case: Case, nodes: Sequence[Node]) -> Node:
    """The last node, with the others before it, and every name as the chain has it."""
    done: list[Node] = []
    for step, own, node in zip(case.spec.steps, case.steps, nodes, strict=True):
        direct = node.results == {"output": "output"} and step.link not in node.shapes
        unless(direct and len(node.outputs) == 1, f"{node.operator} needs other nodes around it")
        unless("bfloat16" not in (own.dtype, own.outputs["output"].dtype), "no bfloat16 on the CPU")
        names = {name: name and name + step.suffix for name in node.inputs}
        if step.link:
            names[step.link] = done[-1].outputs[0]
        done.append(
            replace(
                node,
                inputs=[names[name] for name in node.inputs],
                outputs=[f"step_{len(done) + 1}"],
                shapes={names[name]: shape for name, shape in node.shapes.items()},
                constants={names[name]: value for name, value in node.constants.items()},
                fillers={names[name]: tensor for name, tensor in node.fillers.items()},
            )
        )
    return replace(
        done[-1],
        outputs=["output"],
        earlier=done[:-1],
        shapes={name: shape for node in done for name, shape in node.shapes.items()},
        constants={name: value for node in done for name, value in node.constants.items()},
        fillers={name: tensor for node in done for name, tensor in node.fillers.items()},
        opset=max(node.opset for node in done),
    )
