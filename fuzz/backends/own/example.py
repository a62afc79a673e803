"""Learning a kernel's contract from its example, by tracing the reference on it and near it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations

import numpy as np

from ulpfuzz.strategies.contract import Contract
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.strategies.graph import Extent, Graph, Inputs, Interface, Params, value_name
from ulpfuzz.strategies.kinds import Kind, kind_of
from ulpfuzz.strategies.ops.graph import op_of

from .calling import signature_of
from .options import Shapes
from .subject import Subject
from .traced import Trace, trace


def _tried(subject: Subject, changes: Inputs, params: Params | None = None) -> Trace | None:
    try:
        return trace(subject, subject.example | dict(changes), params or subject.default_params)
    except CaseError:
        return None


def on_example(subject: Subject) -> Trace:
    """Raises `UsageError`."""
    try:
        return trace(subject, subject.example, subject.default_params)
    except CaseError as error:
        raise UsageError(f"on the example, {error}") from error.__cause__


def _specials(subject: Subject) -> set[int]:
    """The integer arguments that an index may equal although it is out of range."""
    signature = signature_of(subject.reference)
    values = {k: [own.default] for k, own in signature.parameters.items()} if signature else {}
    values |= {name: [value] for name, value in subject.arguments.given.items()}
    values |= {name: list(choices) for name, choices in subject.choices.items()}
    named = (own for name, own in values.items() if "ignore" in name or "pad" in name)
    return {value for own in named for value in own if type(value) is int}


def _domain(graph: Graph, input: str) -> str:
    """What the first op that restricts its operand asks of an input that reaches it."""
    if graph.sampled:
        return "positive"  # Nothing shows what it needs, so an example without a sign gets none.
    reached = {input}
    for number, node in enumerate(graph.nodes, 1):
        op = op_of(node)
        for name in (name for name, source in node.inputs.items() if source in reached):
            if name in op.domains or op.usually.get(name) == "uniform":
                return "unit"
            if name in (*op.usually, *op.non_negative) or op.name in ("pow", "xlogy", "kl_div"):
                return "positive"
            if op.selects or op.family == "structure" or op.name in ("to", "add", "clamp"):
                reached.add(value_name(number))
    return ""


def _kinds(subject: Subject, traced: Trace, sizes: Mapping[str, int]) -> Iterator[tuple[str, Kind]]:
    for name, tensor in subject.example.items():
        kind = kind_of(
            tensor, sizes, traced.indexed, _specials(subject), _domain(traced.graph, name)
        )
        if kind.name == "mask":
            # A row that is wholly closed has no softmax, which tells the two values apart.
            opened = _tried(subject, {name: replace(tensor, data=np.array(kind.marks[:1]))})
            kind = kind if opened and opened.finite else replace(kind, marks=kind.marks[::-1])
        yield name, kind


def _doubles(subject: Subject, shapes: Shapes, *sizes: str) -> bool:
    """Whether the reference takes these sizes at twice their length."""
    grown = {}
    for name, tensor in subject.example.items():
        pairs = zip(tensor.shape, shapes[name], strict=True)
        shape = tuple(length * (2 if extent.size in sizes else 1) for length, extent in pairs)
        grown[name] = tensor.cycled_to(shape, tensor.dtype)
    return _tried(subject, grown) is not None


def _linked(subject: Subject) -> tuple[Shapes, dict[str, int]]:
    """Unnamed sizes that can only change together, as H and 2*H, become one."""
    shapes, sizes = subject.shapes, dict(subject.sizes)
    pairs = [(a, b) for a, b in permutations(sizes, 2) if sizes[b] % sizes[a] == 0]
    if subject.options.shapes or not pairs:
        return shapes, sizes
    stuck = {name for name in sizes if not _doubles(subject, shapes, name)}
    for small, large in pairs:
        if {small, large} <= stuck & sizes.keys() and _doubles(subject, shapes, small, large):
            factor = sizes.pop(large) // sizes[small]
            shapes = {
                name: tuple(
                    Extent(small, n * factor) if s == large else Extent(s, n) for s, n in own
                )
                for name, own in shapes.items()
            }
    return shapes, sizes


def _layouts(subject: Subject, name: str, kind: Kind) -> tuple[str, ...]:
    allowed = list(subject.options.layouts)
    allowed += ["channels_last"] * ("permuted" in allowed)
    if name in subject.state or name in subject.complex:
        return ()
    shares = kind.free and not kind.doubled and not kind.marks
    shares = shares and name not in (*subject.options.mutates, *subject.written)
    return tuple(layout for layout in allowed if shares or layout != "broadcast")


def interface_of(subject: Subject) -> Interface:
    """As far as it is known before the kernel has run."""
    params = {name: tuple(choices) for name, choices in subject.choices.items()}
    options = subject.options
    judging = subject.traits, options.undecided, options.like_eager
    return Interface(subject.shapes, params, subject.gradients, (), *judging)


def contract_of(subject: Subject) -> Contract:
    """Raises `UsageError` if the reference fails on the example, or cannot be judged."""
    subject.require_namesakes()
    traced, options, example = on_example(subject), subject.options, subject.example
    shapes, sizes = _linked(subject)
    kinds = dict(_kinds(subject, traced, sizes))
    floats = [name for name, tensor in example.items() if DTYPES[tensor.dtype].floating]
    floats.sort(key=lambda name: not kinds[name].free)
    main = example[floats[0]].dtype if floats else "float32"
    structured = tuple(name for name, kind in kinds.items() if not kind.free or name not in floats)
    layouts = {name: _layouts(subject, name, kind) for name, kind in kinds.items()}
    return Contract(
        replace(interface_of(subject), shapes=shapes, structured=structured),
        kinds,
        sizes,
        options.dims,
        tuple(options.dtypes or [main]),
        {name: tensor.dtype for name, tensor in example.items() if tensor.dtype != main},
        layouts | {"grad_output": tuple(options.layouts)},
    )
