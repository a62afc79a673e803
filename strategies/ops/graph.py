"""A graph as an op like any other, with inputs, parameters, a signature and dimensions."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from ..dtypes import DTYPES, FLOATS
from ..errors import CaseError, require, shown, unknown
from ..graph import SAMPLED, Graph, Interface, Node, suffix, value_name
from ..snippet import Snippet, read_argument
from ..tensor import Tensor
from ..values import Recipe
from . import OPS
from . import params as kinds
from .spec import Config, Dimension, Inputs, Op, Output, Params, Place, Signature, with_size
from .structure import STRUCTURE, never_drawn

NODE_OPS = {**OPS, **STRUCTURE}
_OUTPUTS = ("output", "indices", "running_mean", "running_var")
UNSET = Recipe("integers", 0)
"""The values of a tensor of which only the shape matters."""


class Step(NamedTuple):
    """A node, with everything that follows from its case's config."""

    number: int
    op: Op
    sources: dict[str, str]
    """For each input that is present, the name of its value."""
    inputs: Inputs
    """One that an earlier step gives has no values."""
    params: Params
    signature: Signature

    @property
    def name(self) -> str:
        return value_name(self.number)

    @property
    def output(self) -> Output:
        return self.signature.outputs["output"]

    @property
    def arguments(self) -> Params:
        return {**self.params, **self.signature.resolved}


def op_of(node: Node) -> Op:
    if node.op not in NODE_OPS:
        raise CaseError("op", unknown("op", node.op, NODE_OPS))
    return NODE_OPS[node.op]


@lru_cache(1024)
def _without_values(output: Output) -> Tensor:
    return Tensor(output.dtype, output.shape, UNSET)


def resolved(number: int, node: Node, values: dict[str, Tensor], params: Params) -> Step:
    """Check a node against the `values` so far, and add its own. `params` are the case's."""
    op = op_of(node)
    sources = {name: source for name, source in node.inputs.items() if source in values}
    try:
        inputs = op.read_inputs({name: values[source] for name, source in sources.items()})
        shared = {k: params[k + suffix(number)] for k in op.params if k + suffix(number) in params}
        own = shared | op.read_params(node.params, given=shared)
        signature = op.check(inputs, own)
    except CaseError as error:
        raise CaseError(error.field, f"{error.problem} (in {op.name})") from None
    for name, output in signature.outputs.items():
        values[value_name(number, name)] = _without_values(output)
    return Step(number, op, {name: sources[name] for name in inputs}, inputs, own, signature)


def resolve(graph: Graph, inputs: Inputs, params: Params) -> tuple[list[Step], Inputs]:
    """Each step, and each value by name."""
    values, shared = {**inputs, **graph.constants}, {} if graph.interface else params
    return [resolved(n, node, values, shared) for n, node in enumerate(graph.nodes, 1)], values


def _runs_anywhere(step: Step) -> None:
    """What the backends ask of a graph. A traced one is only ever evaluated."""
    name, dtype = step.op.name, step.output.dtype
    require(len(step.signature.outputs) == 1, "op", f"{name} has several outputs; a step has one")
    require(dtype in (*FLOATS, "bool"), "op", f"{name} gives {dtype} here; a step gives floats")


def _check(graph: Graph, inputs: Inputs, params: Params) -> Signature:
    steps, values = resolve(graph, inputs, params)
    for step in () if graph.interface else steps:
        _runs_anywhere(step)
    require(set(graph.outputs.values()) <= set(values), "graph.outputs", "a node lacks that output")
    outputs = {k: Output(values[v].shape, values[v].dtype) for k, v in graph.outputs.items()}
    floats = graph.interface or all(output.dtype in FLOATS for output in outputs.values())
    require(floats, "graph.outputs", "expected floats")
    sizes = [math.prod(step.output.shape) for step in steps]
    works = [size * step.signature.terms for size, step in zip(sizes, steps, strict=True)]
    # A user's kernel fuses its reference, in which most steps only cast or move a value.
    work = max(works, default=0) if graph.interface else sum(works)
    padded = max([0, *sizes, *(step.signature.padded for step in steps)])
    terms = -(-work // max(math.prod(outputs["output"].shape), 1))
    return Signature(outputs, terms, padded)


def _output_axis(step: Step, dimension: Dimension) -> int | None:
    """The axis of a step's output that a dimension becomes, found by doubling it."""
    inputs, params = dict(step.inputs), dict(step.params)
    for name, axis, _ in dimension.places:
        shape = inputs[name].shape
        inputs[name] = Tensor(inputs[name].dtype, with_size(shape, axis, 2 * shape[axis]), UNSET)
    if (param := dimension.param) is not None:
        entry, size = dimension.entry, 2 * dimension.size
        params[param] = size if entry is None else with_size(params[param], entry, size)
    try:
        doubled = step.op.check(inputs, params).outputs["output"].shape
    except CaseError:
        return None
    shape = step.output.shape
    return next((a for a, n in enumerate(shape) if n == dimension.size != doubled[a]), None)


def _merged(first: Dimension, second: Dimension) -> Dimension:
    places = tuple(dict.fromkeys(first.places + second.places))
    named = second if second.param else first
    return replace(named, places=places, reduced=first.reduced or second.reduced)


def _dimensions(graph: Graph, inputs: Inputs, params: Params) -> list[Dimension]:
    """Each step's, merged with all others that lie on an axis of the same value."""
    result: list[Dimension] = []
    for step in resolve(graph, inputs, params)[0]:
        for own in step.op.dimensions(step.inputs, step.params):
            places = [place._replace(input=step.sources[place.input]) for place in own.places]
            if (axis := _output_axis(step, own)) is not None:
                places.append(Place(step.name, axis))
            param = own.param and own.param + suffix(step.number)
            new, axes = replace(own, places=tuple(places), param=param), {p[:2] for p in places}
            met = [d for d in result if d.size == own.size and axes & {p[:2] for p in d.places}]
            position = result.index(met[0]) if met else len(result)
            for old in met:
                new = _merged(old, new)
                result.remove(old)
            result.insert(position, new)
    given = (replace(d, places=tuple(p for p in d.places if p.input in inputs)) for d in result)
    return [dimension for dimension in given if dimension.places]


def named_sizes(interface: Interface, inputs: Inputs) -> dict[str, Dimension]:
    found: dict[str, Dimension] = {}
    for input, extents in interface.shapes.items():
        shape = inputs[input].shape
        require(len(shape) == len(extents), f"inputs.{input}", f"expected {len(extents)} axes")
        for axis, (name, factor) in enumerate(extents):
            if name:
                own = Dimension(shape[axis] // factor, (Place(input, axis, factor),))
                found[name] = _merged(own, found[name]) if name in found else own
    return {k: replace(d, places=d.places[::-1]) for k, d in found.items()}


def _equal_lengths(snippet: Snippet, inputs: Inputs) -> list[Dimension]:
    """Nothing says which of a snippet's axes belong together, so all of one length do."""
    found: dict[object, Dimension] = {}
    for name in (name for name in inputs if name in snippet.free_names):
        shape = inputs[name].shape
        for axis, size in enumerate(shape[: len(shape) - (name in snippet.complex)]):
            own, key = Dimension(size, (Place(name, axis),)), (name, axis) if size == 1 else size
            found[key] = _merged(found[key], own) if key in found else own
    return list(found.values())


def _snippet_params(snippet: Snippet, inputs: Collection[str]) -> dict[str, kinds.Param]:
    names = snippet.free_names
    for name in (name for name in inputs if name not in names):
        raise CaseError("inputs", unknown("input of the snippet", name, names))
    own = {k: None if optional else kinds.REQUIRED for k, optional in names.items()}
    params = {
        k: kinds.Param(read_argument, default) for k, default in own.items() if k not in inputs
    }
    return params | {k: kinds.one_of(None, *own) for k, own in snippet.choices(inputs).items()}


def _named_dimensions(graph: Graph, inputs: Inputs, params: Params) -> list[Dimension]:
    assert graph.interface
    steps = (step for step in resolve(graph, inputs, params)[0] if step.op.accumulates)
    summed = {d.size for s in steps for d in s.op.dimensions(s.inputs, s.params) if d.reduced}
    snippet, named = graph.interface.snippet, named_sizes(graph.interface, inputs).values()
    sizes = _equal_lengths(snippet, inputs) if snippet else named
    return [replace(dimension, reduced=dimension.size in summed) for dimension in sizes]


def cotangent_names(graph: Graph) -> list[str]:
    """The optional inputs that do for further outputs what `grad_output` does for the first."""
    return [f"grad_{name}" for name in graph.outputs if name.startswith("output_")]


def _taken_as(graph: Graph, role: str) -> Iterator[str]:
    """The graph's inputs that an op takes in this role, such as "optional"."""
    for node in graph.nodes:
        names = getattr(op_of(node), role)
        yield from (node.inputs[name] for name in names if node.inputs.get(name) in graph.inputs)


def _check_names(graph: Graph) -> None:
    known = {*graph.inputs, *graph.constants}
    for number, node in enumerate(graph.nodes, 1):
        for source in (source for source in node.inputs.values() if source not in known):
            raise CaseError(f"graph.nodes[{number - 1}]", unknown("value", source, sorted(known)))
        known |= {value_name(number, name) for name in _OUTPUTS}
        op = op_of(node)
        placed = node.op != SAMPLED or (graph.interface and graph.sampled)
        require(placed, "op", f"{SAMPLED} stands only for the whole reference of a kernel")
        free = graph.interface or not (op.indexes or op.domains)
        require(free, "op", f"{op.name} restricts its values, so it cannot be in a graph")
    require("output" in graph.outputs, "graph.outputs", "expected one that is named output")
    for source in (source for source in graph.outputs.values() if source not in known):
        raise CaseError("graph.outputs", unknown("value", source, sorted(known)))


def graph_op(name: str, graph: Graph) -> Op:
    """Raises `CaseError`."""
    plain = re.fullmatch(r"\w[\w.+]{0,150}", name)  # It becomes part of a folder's name.
    require(plain, "op", f"found {shown(name)}; expected letters, digits, '.', '+' and '_'")
    taken = name in OPS and not graph.interface
    require(not taken, "op", f"{name} is an op; a graph needs a name of its own")
    _check_names(graph)
    cotangents = tuple(cotangent_names(graph))
    op = Op(
        name,
        graph.inputs + cotangents,
        partial(_check, graph),
        never_drawn,
        partial(_dimensions, graph),
        large=Config({}),
        optional=cotangents,
        without_gradient=cotangents,
        dtypes=tuple(DTYPES),
        batched=False,
        family="graph",
        graph=graph,
    )
    if interface := graph.interface:
        params = {key: kinds.one_of(*choices) for key, choices in interface.params.items()}
        return replace(
            op,
            dimensions=partial(_named_dimensions, graph),
            params=_snippet_params(interface.snippet, graph.inputs)
            if interface.snippet
            else params,
            without_gradient=tuple(k for k in op.inputs if k not in interface.gradients),
            structured=interface.structured,
            accumulates=any(op_of(node).accumulates for node in graph.nodes),
        )
    params = {
        key + suffix(number): replace(param, names_axes=False)
        for number, node in enumerate(graph.nodes, 1)
        for key, param in op_of(node).params.items()
        if key not in node.params
    }
    return replace(
        op,
        params=params,
        optional=(*_taken_as(graph, "optional"), *cotangents),
        non_negative=tuple(_taken_as(graph, "non_negative")),
        without_gradient=(*_taken_as(graph, "without_gradient"), *cotangents),
    )
