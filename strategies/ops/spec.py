"""What an op declares, and the validity rules that several families share."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..aim import Aim
from ..choices import Choices
from ..dtypes import DTYPES, FLOAT8, FLOATS, Array, Shape
from ..errors import CaseError, shown, unknown
from ..graph import Graph
from ..tensor import MAX_RANK, Tensor
from .params import REQUIRED, Param

Inputs = Mapping[str, Tensor]
Params = Mapping[str, Any]
ANY_RANK = range(1, MAX_RANK + 1)


class Output(NamedTuple):
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Signature:
    """What follows from a valid config."""

    outputs: Mapping[str, Output]
    terms: int = 1
    """How many terms go into each output element, where that exceeds reading the input once."""
    padded: int = 0
    """The elements of the input with its padding."""
    resolved: Params = field(default_factory=dict)
    """Parameters whose default depends on the rest of the config, spelt out."""
    only_pytorch: bool = False
    """Whether it is an edge case that the other frameworks' ops do not define."""
    as_rows: bool = False
    """Whether its tensors of rank 0 count as having one axis."""


@dataclass(frozen=True)
class Config:
    """What an op's strategy draws."""

    shapes: Mapping[str, Shape]
    params: Params = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    """The inputs that do not have the case's dtype."""


class Place(NamedTuple):
    """Where a dimension lies: an axis of an input, of which each step is `inner` elements."""

    input: str
    axis: int
    inner: int = 1


@dataclass(frozen=True)
class Dimension:
    """One size of the problem, which can be cut in all its places and leave a valid case."""

    size: int
    places: tuple[Place, ...]
    reduced: bool = False
    param: str | None = None
    """The parameter that repeats this size."""
    entry: int | None = None
    """Which entry of that parameter, if it is a list."""


class Domain(NamedTuple):
    fit: Callable[[Array, Inputs, Params], Array]
    """Brings any values into the domain, and leaves those that are in it."""
    meaning: str


@dataclass(frozen=True)
class Op:
    name: str
    inputs: tuple[str, ...]
    check: Callable[[Inputs, Params], Signature]
    draw: Callable[[Choices, str], Config]
    dimensions: Callable[[Inputs, Params], list[Dimension]]
    params: Mapping[str, Param] = field(default_factory=dict)
    large: Config = field(kw_only=True)
    """A typical config that is large enough to be split across threads."""
    draw_aimed: Callable[[Choices, Aim], Config] | None = field(default=None, kw_only=True)
    """Draws for a library, where the op's usual configs would seldom reach its kernels."""
    optional: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = FLOATS
    promotes: bool = False
    """Whether inputs are first converted to the output's dtype."""
    sparse_inputs: tuple[str, ...] = ()
    """The inputs for which some framework has a sparse kernel."""
    non_negative: tuple[str, ...] = ()
    usually: Mapping[str, str] = field(default_factory=dict)
    """For an input on whose other values the op is mostly undefined, the distribution to favour."""
    without_gradient: tuple[str, ...] = ()
    indexes: Mapping[str, Callable[[Inputs, Params], int]] = field(default_factory=dict)
    """The inputs that hold indices, each with the size of the axis that it indexes."""
    batched: bool = True
    """Whether a dimension on the first axis that is not reduced is a batch of separate problems."""
    flattens: bool = False
    """Whether the spatial axes may be merged without changing the result."""
    complete: Callable[[Inputs, Params], Inputs] = lambda inputs, params: inputs
    """Add the optional inputs that these parameters require."""
    weight: int = 2
    """How often the op is drawn: more for ops with more configs."""
    accumulates: bool = False
    """Whether an output may combine any number of terms, so that long ones are worth their time."""
    domains: Mapping[str, "Domain"] = field(default_factory=dict)
    """The inputs whose values the op restricts."""
    selects: bool = False
    """Whether each element of its output is one of its input's, so that nothing is rounded."""
    broadcasts: bool = False
    """Whether it works element by element, on inputs that broadcast."""
    backward_roundings: int = 0
    """Of such an op: how many results its gradient's formula stores, in a graph."""
    weighs: bool = False
    """Whether it turns scores into weights, as in attention."""
    takes_masks: bool = False
    """Whether, in a user's reference, the lowest finite number stands for -inf in its inputs."""
    masked_inputs: tuple[str, ...] = ()
    """The inputs in which models put -inf, or a very low number, to shut elements out."""
    signed_zeros: bool = False
    """Whether IEEE 754, or its definition, fixes the sign of a result of zero."""
    absorbs: Callable[[Params], Collection[str]] = lambda params: ()
    """The inputs whose NaN or infinity need not reach the output, as PyTorch documents."""
    family: str = ""
    structured: tuple[str, ...] = ()
    """The inputs that hold no free numbers, such as masks. New values are not for them."""
    graph: Graph | None = None

    def read_inputs(self, inputs: Inputs) -> dict[str, Tensor]:
        for name in inputs:
            if name not in self.inputs:
                raise CaseError("inputs", unknown(f"{self.name} input", name, self.inputs))
        for name in self.inputs:
            if name not in inputs and name not in self.optional:
                raise CaseError(f"inputs.{name}", f"missing; {self.name} requires it")
        numbers = [name for name in self.inputs if name in inputs and name not in self.indexes]
        unusual = [k for k in numbers if inputs[k].dtype in FLOAT8] * self.promotes
        for name in numbers[:1] + unusual:
            if inputs[name].dtype not in self.dtypes:
                problem = f"found {inputs[name].dtype}; {self.name} takes {', '.join(self.dtypes)}"
                raise CaseError(f"inputs.{name}.dtype", problem)
        return {name: inputs[name] for name in self.inputs if name in inputs}

    def read_params(self, params: Params, given: Collection[str] = ()) -> dict[str, Any]:
        """Every parameter but those that are `given` elsewhere."""
        for name in params:
            if name not in self.params:
                raise CaseError("params", unknown(f"{self.name} parameter", name, self.params))
        result = {}
        for name, param in self.params.items():
            if name in given:
                continue
            if name not in params and param.default is REQUIRED:
                raise CaseError(f"params.{name}", f"missing; {self.name} requires it")
            try:
                result[name] = param.read(params[name]) if name in params else param.default
            except CaseError as error:
                raise error.within(f"params.{name}") from None
        return result


def places(inputs: Inputs, *candidates: Place) -> tuple[Place, ...]:
    """The candidates whose input is present."""
    return tuple(place for place in candidates if place.input in inputs)


def same_dtype(inputs: Inputs) -> str:
    (first, tensor), *others = inputs.items()
    for name, other in others:
        if other.dtype != tensor.dtype:
            problem = f"found {other.dtype}; expected {tensor.dtype}, like {first}"
            raise CaseError(f"inputs.{name}.dtype", problem)
    return tensor.dtype


def all_floats(inputs: Inputs) -> None:
    for name, tensor in inputs.items():
        if tensor.dtype not in FLOATS:
            raise CaseError(
                f"inputs.{name}.dtype", f"found {tensor.dtype}; expected {', '.join(FLOATS)}"
            )


def has_rank(inputs: Inputs, name: str, ranks: Collection[int]) -> Shape:
    shape = inputs[name].shape
    if len(shape) not in ranks:
        expected = f"{min(ranks)} to {max(ranks)}" if len(ranks) > 1 else min(ranks)
        raise CaseError(f"inputs.{name}.shape", f"found {shown(shape)}; expected {expected} axes")
    return shape


def has_shape(inputs: Inputs, name: str, shape: Shape) -> None:
    if name in inputs and inputs[name].shape != shape:
        problem = f"found {shown(inputs[name].shape)}; expected {shown(shape)}"
        raise CaseError(f"inputs.{name}.shape", problem)


def has_axis(params: Params, name: str, shape: Shape) -> int:
    """The axis that a parameter names, counted from the front."""
    rank = max(len(shape), 1)
    if not -rank <= params[name] < rank:
        raise CaseError(f"params.{name}", f"found {params[name]}; expected {-rank} to {rank - 1}")
    return int(params[name]) % rank


def holds_indices(inputs: Inputs, name: str) -> None:
    if name in inputs and (
        inputs[name].dtype not in ("int64", "int32") or inputs[name].storage.sparse
    ):
        raise CaseError(
            f"inputs.{name}", f"found {inputs[name].dtype}; expected dense int64 or int32"
        )


def broadcasts_to(inputs: Inputs, name: str, shape: Shape) -> None:
    if name in inputs and broadcast(shape, inputs[name].shape, name) != shape:
        problem = f"{shown(inputs[name].shape)} does not broadcast to {shown(shape)}"
        raise CaseError(f"inputs.{name}.shape", problem)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def each_axis(inputs: Inputs, params: Params) -> list["Dimension"]:
    """The dimensions of an op whose inputs broadcast together."""
    return broadcast_dimensions({name: tensor.shape for name, tensor in inputs.items()})


def not_empty(inputs: Inputs, name: str, first_axis: int = 0) -> None:
    if 0 in inputs[name].shape[first_axis:]:
        which = "only the batch axis may" if first_axis else "no axis may"
        problem = f"found {shown(inputs[name].shape)}; {which} be empty"
        raise CaseError(f"inputs.{name}.shape", problem)


def holds(dtype: str, value: object) -> bool:
    """Whether a drawn parameter may go with tensors of this dtype."""
    if not isinstance(value, int | float) or DTYPES[dtype].floating:
        return True
    return isinstance(value, int) and DTYPES[dtype].lowest <= value <= DTYPES[dtype].largest


def fits_scalars(params: Params, dtype: str, *names: str) -> None:
    kind = DTYPES[dtype]
    for name in names:
        if params[name] is None or (kind.floating and math.isinf(params[name])):
            continue
        if not kind.lowest <= params[name] <= kind.largest or not (
            kind.floating or type(params[name]) is int
        ):
            raise CaseError(f"params.{name}", f"found {params[name]}; expected a value of {dtype}")


def broadcast(first: Shape, second: Shape, name: str) -> Shape:
    rank = max(len(first), len(second))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (first, second)), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        problem = f"{shown(second)} does not broadcast with {shown(first)}"
        raise CaseError(f"inputs.{name}.shape", problem)
    return tuple(b if a == 1 else a for a, b in pairs)


def broadcast_dimensions(shapes: Mapping[str, Shape]) -> list[Dimension]:
    """The dimensions of the leading axes `shapes` of some inputs, which broadcast together."""
    result = []
    for back in range(max(map(len, shapes.values())), 0, -1):
        sizes = {name: shape[-back] for name, shape in shapes.items() if len(shape) >= back}
        size = next((n for n in sizes.values() if n != 1), 1)
        spots = [Place(name, len(shapes[name]) - back) for name in sizes if sizes[name] == size]
        result.append(Dimension(size, tuple(spots)))
    return result


def draw_broadcast(draw: Choices, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`."""
    kept = shape[draw.integer(0, len(shape)) :] if draw.chance(50) else shape
    return tuple(1 if draw.chance(35) else size for size in kept)


def draw_shape(draw: Choices, may_be_empty: bool = True) -> Shape:
    rank = draw.weighted({1: 24, 2: 32, 3: 18, 4: 13, 5: 5, 6: 2, 7: 2, 0: 4})
    return tuple(draw.extents(rank, range(rank) if may_be_empty else ()))
