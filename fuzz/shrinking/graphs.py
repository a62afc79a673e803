"""Graphs with fewer nodes, for shrinking. What a removed node gave becomes an input."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded, Choice
from ulpfuzz.oracle.expected import arithmetic_for
from ulpfuzz.oracle.graph import Evaluation
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.graph import Graph, Node, output_name, suffix, value_name
from ulpfuzz.strategies.ops.chain import named
from ulpfuzz.strategies.ops.graph import Step
from ulpfuzz.strategies.tensor import Tensor


def _needed(steps: Sequence[Step], outputs: Collection[str]) -> list[Step]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if step.name in wanted:
            kept.append(step)
            wanted.update(step.sources.values())
    return kept[::-1]


def _tensor(step: Step, result: Bounded | Choice) -> Tensor:
    shape, dtype = step.output
    return Tensor(dtype, shape, (result.usual if isinstance(result, Choice) else result).value)


class _Parts:
    """The exact value and gradient of each node of a case, from which to cut smaller cases."""

    def __init__(self, case: Case, graph: Graph) -> None:
        self._case, self._constants = case, graph.constants
        with np.errstate(all="ignore"):
            exact = Evaluation(case, arithmetic_for(case, ()))
            values = {step.name: _tensor(step, exact.values[step.name]) for step in case.steps}
            seeded = (step for step in case.steps if step.name in exact.gradients)
            self._seeds = {step.name: _tensor(step, exact.gradients[step.name]) for step in seeded}
        self._values = {**values, **case.inputs, **graph.constants}

    def cut(self, steps: Sequence[Step], outputs: Sequence[str], shared: bool = True) -> Case:
        """Unless values are `shared`, each use of an input or a constant gets its own input."""
        steps, nodes = _needed(steps, outputs), []
        names = {step.name: value_name(number) for number, step in enumerate(steps, 1)}
        constants = {name: t for name, t in self._constants.items() if shared}
        inputs: dict[str, Tensor] = {}
        params: dict[str, object] = {}
        for number, step in enumerate(steps, 1):
            sources = {}
            for key, source in step.sources.items():
                sources[key] = source if source in constants else names.get(source, "")
                if not sources[key]:
                    sources[key] = key + suffix(number)
                    inputs[sources[key]] = self._values[source]
                    names |= {source: sources[key]} if shared else {}
            nodes.append(Node(step.op.name, sources))
            params |= {key + suffix(number): value for key, value in step.params.items()}
        used = {source for node in nodes for source in node.inputs.values()}
        if not (inputs and names.keys() >= set(outputs)):
            raise CaseError("graph", "nothing is left of it")
        results = {output_name(number): source for number, source in enumerate(outputs, 1)}
        name, graph = named(
            Graph(
                tuple(inputs),
                tuple(nodes),
                {key: names[source] for key, source in results.items()},
                {key: tensor for key, tensor in constants.items() if key in used},
            )
        )
        case = replace(
            self._case, op=name, inputs=inputs, params=params, graph=graph, grad_output=None
        )
        seeds = {f"grad_{k}": self._seeds[v] for k, v in results.items() if v in self._seeds}
        for key, tensor in seeds.items():
            seeds[key] = tensor.cycled_to(*case.outputs[key.removeprefix("grad_")])
        return case.with_tensors(seeds) if "grad_output" in seeds else case


def _bypassed(steps: Sequence[Step], gone: Step, source: str) -> list[Step]:
    def rewired(sources: Mapping[str, str]) -> dict[str, str]:
        return {key: source if own == gone.name else own for key, own in sources.items()}

    return [step._replace(sources=rewired(step.sources)) for step in steps if step is not gone]


def _attempts(case: Case, graph: Graph) -> Iterator[Callable[[], Case]]:
    parts, steps, outputs = _Parts(case, graph), case.steps, list(graph.outputs.values())
    for length in range(1, len(steps) + 1):
        for run in (steps[first : first + length] for first in range(len(steps) - length + 1)):
            whole = len(_needed(run, [run[-1].name])) == length
            if whole and (length < len(steps) or len(outputs) > 1):
                yield partial(parts.cut, run, [run[-1].name], shared=length > 1)
    for gone in (step for step in steps if step.name not in outputs):
        for source in dict.fromkeys(gone.sources.values()):
            yield partial(parts.cut, _bypassed(steps, gone, source), outputs)
    given = [v for step in steps for v in step.sources.values() if not v.startswith("step_")]
    if graph.constants or len(set(given)) < len(given):
        yield partial(parts.cut, steps, outputs, shared=False)


def smaller(case: Case) -> Iterator[Case]:
    """Each run of its steps, from the shortest; each step bypassed; then no value used twice."""
    if (graph := case.spec.graph) and not case.traced:
        for attempt in _attempts(case, graph):
            with suppress(CaseError):
                yield attempt()
