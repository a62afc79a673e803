"""The program of a pack: several independent cases under one `torch.compile`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ulpfuzz.strategies.case import Case

from .. import packing
from ..base import by_name, forward_inputs, function
from . import snippets, tensors

_LINKING = Path(__file__).with_name("linking.py")

Body = Callable[[Case, Sequence[str]], list[str]]
"""The lines of a case's forward pass, which return the outputs with these names."""


class _Member:
    """Each of its lists holds expressions, in the pack's names."""

    def __init__(self, number: int, case: Case, body: Body) -> None:
        own, forward = partial(packing.named, number), forward_inputs(case)
        flowing = snippets.seeded(case) if case.snippet else case.cotangents
        wanted = case.differentiable if flowing else []
        changed = [name for name in forward if name in case.updated]
        kept = {f"{name}_after" for name in changed} | {"running_mean", "running_var"}
        returned = [name for name in case.signature.outputs if name not in kept]
        given = dict.fromkeys([*forward, *flowing.values()])
        self.definition = function(own("forward"), forward, body(case, returned))
        self.arguments, self.inputs = list(map(own, given)), list(map(own, forward))
        self.call = f"{own('forward')}({', '.join(self.inputs)})"
        self.results = f"({', '.join(map(own, returned))})"
        self.outputs = list(map(own, case.outputs))
        self.seeds = [f"({own(output)}, {own(seed)})" for output, seed in flowing.items()]
        self.gradients = {own(name): own(f"grad_{name}") for name in wanted}
        self.lines = []
        for name in given:
            tensor, writable = case.tensors[name], name in (*case.outputs, *changed)
            plain = tensors.build(own(name), tensor, "cpu", densify=False)
            watched = tensors.guarded(own(name), tensor, plain, writable)
            self.lines.append(f"{own(name)} = {watched}{'.requires_grad_()' * (name in wanted)}")
        self.lines += [f"{own(name)}_after = {own(name)}" for name in changed]


def _backward(members: Sequence[_Member]) -> list[str]:
    if not (gradients := {k: own for member in members for k, own in member.gradients.items()}):
        return []
    return [
        f"pairs = [{', '.join(seed for member in members for seed in member.seeds)}]",
        "seeded, seeds = zip(*(pair for pair in pairs if pair[0].requires_grad))",
        f"leaves = [{', '.join(gradients)}]",
        "found = torch.autograd.grad(seeded, leaves, seeds, materialize_grads=True)",
        f"[{', '.join(gradients.values())}] = found",
    ]


def pack_source(cases: Sequence[Case], body: Body, decorator: str) -> str:
    """The forward passes are compiled as one function, and so are the backward passes.

    The cases have one count of threads.
    """
    members = [_Member(number, case, body) for number, case in enumerate(cases)]
    inputs = [name for member in members for name in member.inputs]
    lines = [
        f"torch.set_num_threads({cases[0].threads})",
        *(line for member in members for line in member.lines),
        f"[{', '.join(member.results for member in members)}] = compiled({', '.join(inputs)})",
        *_backward(members),
        f"return {by_name(name for member in members for name in member.outputs)}",
    ]
    arguments = [name for member in members for name in member.arguments]
    calls = ", ".join(member.call for member in members)
    texts = [
        _LINKING.read_text(),
        *(member.definition for member in members),
        decorator + function("compiled", inputs, [f"return [{calls}]"]),
        "@one_library()\n" + function("run", arguments, lines),
    ]
    return "\n".join(texts)
