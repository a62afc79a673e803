"""A reference as a graph on some inputs: traced where that can be done, and else a stand-in."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch

from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import CaseError, UsageError, unknown
from ulpfuzz.strategies.graph import SAMPLED, Graph, Inputs, Node, Params, value_name

from .calling import Tensors
from .memory import dtype_name
from .subject import REFERENCE, Subject
from .tensors import as_torch, exported
from .tracing import Tracer


@dataclass(frozen=True)
class Trace:
    graph: Graph
    indexed: Collection[int]
    """The lengths of the axes that the reference has indexed."""
    outputs: Tensors

    @property
    def finite(self) -> bool:
        return all(np.isfinite(exported(tensor)[0]).all() for tensor in self.outputs.values())


def stand_in(subject: Subject, outputs: Tensors) -> Graph:
    """It has only the shape and dtype of each output."""
    nodes = []
    for name, tensor in outputs.items():
        if (dtype := dtype_name(tensor.dtype)) not in DTYPES:
            raise UsageError(f"the reference's {name}: {unknown('dtype', dtype, DTYPES)}")
        nodes.append(Node(SAMPLED, {}, {"size": tuple(tensor.shape), "dtype": dtype}))
    values = {name: value_name(number) for number, name in enumerate(outputs, 1)}
    return Graph(tuple(subject.tensors), tuple(nodes), values)


def _tensors(subject: Subject, inputs: Inputs) -> Tensors:
    return {k: as_torch(inputs[k]).to(t.device) for k, t in subject.tensors.items()}


def _followed(
    subject: Subject, tracer: Tracer, inputs: Inputs, params: Params
) -> tuple[Graph, Tensors] | None:
    """None if the tracer cannot follow it. A plain run then shows whose fault that is."""
    with suppress(Exception), torch.inference_mode(False), torch.enable_grad():
        tensors = _tensors(subject, inputs)
        with subject.called(REFERENCE, tensors, params, watching=tracer) as called:
            outputs = subject.outputs(REFERENCE, list(called.returned.values()), called.after)
        if tracer.failure is None and tracer.written & tensors.keys() <= {*subject.written}:
            values = {name: tracer.value_of(tensor) for name, tensor in outputs.items()}
            return tracer.builder.graph(values), outputs
    return None


def trace(subject: Subject, inputs: Inputs, params: Params, follow: bool = True) -> Trace:
    """Raises `CaseError` if the reference refuses these, or else `UsageError`."""
    inputs = {name: inputs[name] for name in subject.tensors}
    tracer, survey = Tracer(inputs, subject.gradients), subject.survey(params)
    follow = follow and not (survey and survey.own_backward)
    followed = _followed(subject, tracer, inputs, params) if follow else None
    if followed is None:
        survey = subject.surveyed(_tensors(subject, inputs), params)
        for name in survey.written & inputs.keys() - {*subject.written}:
            raise CaseError("", f"the reference changes {name}, which it does not on the example")
        found = subject.outputs(REFERENCE, survey.results, survey.after)
        followed = stand_in(subject, found), found
    graph, outputs = followed
    subject.freed = {(own.device, own.nbytes) for own in outputs.values()}
    if not outputs:
        raise UsageError("the reference returned no tensor, and changed none")
    if all(own.size for own in inputs.values()) and not any(map(torch.numel, outputs.values())):
        raise CaseError("", "every output of the reference is empty")
    return Trace(graph, tracer.lowering.indexed, outputs)
