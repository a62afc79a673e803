"""The reference of a snippet: its plain call, on contiguous tensors on the CPU."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch

from ulpfuzz.oracle.runs import Run
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import CaseError, described, require
from ulpfuzz.strategies.graph import Graph, Inputs, Interface, Params
from ulpfuzz.strategies.ops.graph import resolve
from ulpfuzz.strategies.snippet import DETACHED, IN_PLACE, OUT, TRANSFORM, VIEW, Snippet, leaves

from ..own.calling import Tensors
from ..own.running import Pass
from ..own.subject import REFERENCE, Subject
from ..own.tensors import as_torch
from ..own.traced import stand_in, trace
from ..pytorch.snippets import plain_source, seeded, statements
from ..sampling.runs import run_of
from ..sampling.steps import LEFT_OPEN
from .slopes import corrections

_MOST_OUTPUTS, _MOST_ELEMENTS = 16, 1 << 20
_UNSET = re.compile(r"empty|resize_")
"""The functions that leave memory as they find it."""
_NO_SLOPE = re.compile(
    r"padding_idx|by_freq=True|max_norm|nextafter|rcond=|[ar]tol=|hermitian=True"
)
"""The calls that ask for a gradient which is not the function's slope."""


def _compiled(interface: Interface, inputs: Inputs, params: Params) -> Callable[..., Any]:
    torch.set_num_threads(1)
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_nnpack_enabled(False)
    namespace: dict[str, Any] = {"torch": torch}
    exec(plain_source(interface, list(inputs), params), namespace)
    compute: Callable[..., Any] = namespace["compute"]
    return compute


def _tensors(interface: Interface, inputs: Inputs) -> dict[str, torch.Tensor]:
    return {
        name: as_torch(own).requires_grad_(
            name in interface.gradients and DTYPES[own.dtype].has_gradient
        )
        for name, own in inputs.items()
    }


def _kinds(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return tuple(map(_kinds, result))
    if not isinstance(result, torch.Tensor):
        require(type(result) in (bool, int, float, type(None)), "", "it returns no tensor")
        return None if result is None else f"number{DETACHED}"
    require(result.numel() <= _MOST_ELEMENTS, "", "its result is too large")
    kind = "complex" if result.is_complex() else "tensor"
    if result.layout != torch.strided:
        kind = "sparse complex" if result.is_complex() else "sparse"
    return kind if result.requires_grad else kind + DETACHED


def _surveyed(interface: Interface, inputs: Inputs, params: Params) -> Interface:
    """With what one plain call shows."""
    assert interface.snippet is not None
    bare = replace(interface, snippet=replace(interface.snippet, results=None))
    copies = [own.clone() for own in _tensors(interface, inputs).values()]  # No leaves.
    state = torch.get_rng_state()
    results = _kinds(_compiled(bare, inputs, params)(*copies))
    require(0 < len(leaves(results)) <= _MOST_OUTPUTS, "", "it has no results, or too many")
    random = not torch.equal(state, torch.get_rng_state())
    random |= any(map(_UNSET.search, interface.snippet.lines))
    flows = not random and not all(kind.endswith(DETACHED) for kind in leaves(results))
    floats = any(own.requires_grad for own in copies)
    return replace(
        interface,
        snippet=replace(interface.snippet, results=results, random=random),
        gradients=interface.gradients if flows or not floats else (),
    )


def _subject(interface: Interface, inputs: Inputs, params: Params) -> Subject:
    compute = _compiled(interface, inputs, params)
    return Subject(compute, compute, list(_tensors(interface, inputs).values()), {})


def _check_forms(snippet: Snippet, graph: Graph, inputs: Inputs, params: Params) -> None:
    """The plain call stands for the others only where they must give the same."""
    written = [name for name in inputs if f"{name}_after" in graph.outputs]
    if params.get(OUT) or params.get(IN_PLACE):
        call = getattr(snippet.statements()[0], "value", None)
        alone = not (written or params.get(TRANSFORM) or (params.get(OUT) and params.get(IN_PLACE)))
        first = rf"[\w.]*\b{next(iter(inputs))}\b|[\w.]+\({next(iter(inputs))}\b"
        leads = isinstance(call, ast.Call) and (
            params.get(OUT) or re.match(first, ast.unparse(call))
        )
        require(bool(leads) and alone, "params", "it has no such form")
        written += [next(iter(inputs))] if params.get(IN_PLACE) else {params[OUT]} & inputs.keys()
    for name in written:
        shared = inputs[name].layout == "broadcast"
        require(not shared, f"inputs.{name}", "it is written to, so it cannot share memory")
        require(not params.get(name + VIEW), f"inputs.{name}", "it is written to, so it is no view")


def _forms(graph: Graph, inputs: Inputs) -> dict[str, object]:
    """The shape and dtype of each output. A decomposition may promote in another way."""
    types = resolve(graph, inputs, {})[1]
    return {name: (types[own].shape, types[own].dtype) for name, own in graph.outputs.items()}


def _can_follow(snippet: Snippet, inputs: Inputs, params: Params) -> bool:
    """The tracer sees no tangents, and takes the CPU's choice among integers for the only one."""
    whole = not any(DTYPES[own.dtype].floating for own in inputs.values())
    called = re.findall(r"(\w+)\(", "\n".join(snippet.lines))
    return not (params.get(TRANSFORM) or (whole and not LEFT_OPEN.isdisjoint(called)))


def graph_of(interface: Interface, inputs: Inputs, params: Params) -> Graph:
    """Raises `CaseError` for whatever PyTorch refuses."""
    try:
        interface = _surveyed(interface, inputs, params)
        snippet = interface.snippet
        assert snippet is not None
        subject = _subject(interface, inputs, params)
        results = subject.reference(*(own.clone() for own in subject.tensors.values()))
        graph = stand_in(subject, subject.outputs(REFERENCE, results, {}))
        if not snippet.random:
            traced = trace(subject, inputs, {}, _can_follow(snippet, inputs, params)).graph
            if not _forms(graph, inputs).items() <= _forms(traced, inputs).items():
                traced = trace(subject, inputs, {}, follow=False).graph
            graph = traced
    except CaseError:
        raise
    except Exception as error:
        raise CaseError("", f"the reference raised {described(error)}") from None
    _check_forms(snippet, graph, inputs, params)
    return replace(graph, interface=interface)


def runs_of(case: Case, traits: frozenset[str], numbers: Sequence[int]) -> list[Run]:
    assert case.graph and case.graph.interface and case.snippet
    interface = case.graph.interface
    inputs = {name: case.inputs[name] for name in case.graph.inputs}
    subject = _subject(interface, inputs, case.params)
    tensors = {name: as_torch(own) for name, own in case.tensors.items()}
    seeds = {output: tensors[name] for output, name in case.cotangents.items()}

    def function(mode: AbstractContextManager[None]) -> Tensors:
        return Pass(subject, REFERENCE, {}, seeds).run(tensors, mode)[0]

    runs = [run_of(function, case, traits, number) for number in numbers]
    free = [name for name in case.differentiable if name not in interface.structured]
    if any(_NO_SLOPE.search(ast.unparse(own)) for own in statements(case.snippet, case.params)):
        free = []
    # A detached result moves with its input, and rightly passes no gradient back.
    flowing = {name: seeds[name] for name in seeded(case)}
    shifts = corrections(subject.reference, {k: tensors[k] for k in inputs}, flowing, free)
    return [{name: own + shifts.get(name, 0) for name, own in run.items()} for run in runs]
