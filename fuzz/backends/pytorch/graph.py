"""A graph as PyTorch code. A value that is used once is written where it is used."""

from collections import Counter

from ulpfuzz.strategies.case import Case, case_of
from ulpfuzz.strategies.graph import updates_its_input
from ulpfuzz.strategies.ops.graph import Step
from ulpfuzz.strategies.ops.structure import COMPARISONS
from ulpfuzz.strategies.tensor import Tensor

from ..base import listed, literal, unless
from .calls import call

_STRUCTURE = {
    "reshape": "{input}.reshape({shape})",
    "permute": "{input}.permute({dims})",
    "narrow": "{input}.narrow({dim}, {start}, {length})",
    "update": "{input}.clone()",
    "cat": "torch.cat([{input}, {other}], {dim})",
    "where": "torch.where({condition}, {input}, {other})",
    "masked_fill": "{input}.masked_fill({mask}, {value})",
    **{name: f"torch.{name}({{input}}, {{other}})" for name in COMPARISONS},
}
_TAKE_NUMBERS = ("add", "sub", "mul", "div", *COMPARISONS)
"""As their second operand. A compiler's patterns ask for a number there, and not a tensor."""


def _constant(tensor: Tensor, as_number: bool, device: str) -> str:
    if as_number and not tensor.shape:
        return listed(tensor)
    on = f', device="{device}"' * (device != "cpu")
    return f"torch.tensor({listed(tensor)}, dtype=torch.{tensor.dtype}{on})"


def _expression(step: Step, operands: dict[str, str]) -> str:
    if step.op.family != "structure":
        return call(case_of(step), operands)
    unless(step.op.name in _STRUCTURE, f"{step.op.name} is only for traced references")
    params = {name: literal(value) for name, value in step.arguments.items()}
    return _STRUCTURE[step.op.name].format(**operands, **params)


def _target(case: Case) -> str:
    """Of a graph in place. A leaf may not be written to."""
    return case.written + ".clone()" * (case.grad_output is not None)


def statements(case: Case, device: str) -> list[str]:
    """The body of a function of the graph's inputs."""
    graph, lines = case.spec.graph, []
    assert graph is not None
    uses = Counter(source for step in case.steps for source in step.sources.values())
    uses.update(graph.outputs.values())
    texts = {name: name for name in case.inputs}
    texts |= {name: _constant(tensor, False, device) for name, tensor in graph.constants.items()}
    for step in case.steps:
        operands = {name: texts[source] for name, source in step.sources.items()}
        if step.op.name in _TAKE_NUMBERS and (other := step.sources["other"]) in graph.constants:
            operands["other"] = _constant(graph.constants[other], bool(step.output.shape), device)
        texts[step.name] = _expression(step, operands)
        if case.in_place and updates_its_input(graph) and step is case.steps[-1]:
            texts[step.name], operands["src"] = _target(case), f"{operands['src']}.clone()"
        if uses[step.name] > 1 or "src" in operands:
            lines.append(f"{step.name} = {texts[step.name]}")
            texts[step.name] = step.name
        if "src" in operands:
            dim, start = step.params["dim"], step.params["start"]
            part = f"narrow({dim}, {start}, {step.inputs['src'].shape[dim]})"
            lines.append(f"{step.name}.{part}.copy_({operands['src']})")
    results = ", ".join(texts[name] for name in graph.outputs.values())
    copied = case.in_place and not updates_its_input(graph)
    return [
        *lines,
        f"return {_target(case)}.copy_({results}.clone())" if copied else f"return {results}",
    ]
