"""Several sets of values of one config as one larger case, whose reference serves them all.

The sets become separate problems of the same op: rows of a new leading axis, further images, or
further groups of channels. Only the reference sees such a case, and never a backend.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .case import Case
from .dtypes import DTYPES, Array, Shape
from .ops.spec import with_size
from .tensor import Tensor


@dataclass(frozen=True)
class _Rule:
    shapes: Mapping[str, Shape]
    """Of one set's tensors, with any axes of size 1 that the sets are joined along."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """What the reference gets in place of the config's parameters, or beside them."""
    channels: int = 0
    """The axis along which `input` and `output` are joined. Other tensors use their first."""

    def axis(self, name: str) -> int:
        return self.channels if name.removeprefix("grad_") in ("input", "output") else 0


def _shapes(case: Case) -> dict[str, Shape]:
    return {name: tensor.shape for name, tensor in case.read.items()}


def _leading(shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    rank = max(map(len, shapes.values()))
    return {name: (1,) * (rank + 1 - len(shape)) + shape for name, shape in shapes.items()}


def _along_a_new_axis(case: Case, count: int) -> _Rule | None:
    rank, params = max(len(tensor.shape) for tensor in case.inputs.values()), {}
    for name in (name for name, param in case.spec.params.items() if param.names_axes):
        axes = case.params[name]
        if not rank:
            return None
        if isinstance(axes, int):
            params[name] = axes % rank + 1
        else:
            params[name] = tuple(axis % rank + 1 for axis in axes or range(rank))  # type: ignore[assignment]
    takes_axes = params or case.spec.broadcasts or case.spec.family == "attention"
    return _Rule(_leading(_shapes(case)), params) if takes_axes else None


def _as_named_sets(case: Case, count: int) -> _Rule:
    """For a reference that reduces over axes which no parameter names."""
    return _Rule(_leading(_shapes(case)), {"sets": (count,)})


def _as_pairs(case: Case, count: int) -> _Rule | None:
    """A loss over classes gives its weights another axis than a broadcast does."""
    return None if "ignore_index" in case.params else _as_named_sets(case, count)


def _as_images(case: Case, count: int) -> _Rule | None:
    """A grid's values decide how many terms a gradient has, and a stack would count the most."""
    return None if {"grid", "grad_output"} <= case.read.keys() else _Rule(_shapes(case))


def _as_matrices(case: Case, count: int) -> _Rule:
    shapes = _shapes(case)
    plain = {name: (1, *shape) for name, shape in shapes.items()}
    if case.op == "linear":
        return _Rule(plain | {name: (1, *plain[name]) for name in plain.keys() & {"bias"}})
    if "beta" in case.params:
        added = {"input": shapes["input"], "output": case.outputs["output"].shape}
        return _Rule(plain | {"input": _leading(added)["input"]})
    left, right = case.inputs
    matrices = {
        left: plain[left][-max(len(shapes[left]), 2) :],
        right: (*shapes[right], 1)[: max(len(shapes[right]), 2)],
    }
    return _Rule(plain | _leading(matrices))


def _as_channels(case: Case, count: int) -> _Rule:
    if "normalized_shape" in case.params:
        return _as_named_sets(case, count)
    groups = {k: case.params[k] * count for k in ("groups", "num_groups") if k in case.params}
    shapes = _shapes(case)
    unbatched = len(shapes["input"]) < len(shapes.get("weight", ()))
    return _Rule(shapes, groups, channels=0 if unbatched else 1)


_RULES: dict[str, Callable[[Case, int], _Rule | None]] = {
    **dict.fromkeys(("binary", "unary", "activation", "reduce", "attention"), _along_a_new_axis),
    **dict.fromkeys(("pool", "resample"), _as_images),
    **dict.fromkeys(("norm", "conv"), _as_channels),
    "linalg": _as_matrices,
    "loss": _as_pairs,
}


def may_stack(case: Case) -> bool:
    """Whether its op has a rule, and it is a plain call on floats of one dtype.

    A stack is dense, which only narrows the budget of a sparse case.
    """
    if case.spec.family not in _RULES or case.tangents or case.signature.only_pytorch:
        return False
    tensors = case.inputs.values()
    plain = all(t.size and t.dtype == case.dtype for t in tensors)
    dtypes = case.dtype, case.outputs["output"].dtype
    return plain and all(DTYPES[name].has_gradient for name in dtypes)


@dataclass(frozen=True)
class Stack:
    case: Case
    _single: Case
    _rule: _Rule
    _count: int

    def rows(self, name: str, values: Array) -> Array:
        """An output of the stack, with a flat row for each set."""
        before = math.prod(self._single.outputs[name].shape[: self._rule.axis(name)])
        return values.reshape(before, self._count, -1).swapaxes(0, 1).reshape(self._count, -1)


def stacked(config: Case, rows: Mapping[str, Array]) -> Stack | None:
    """`rows` has a flat row for each set, of each tensor that the config reads."""
    count = len(next(iter(rows.values())))
    if (rule := _RULES[config.spec.family](config, count)) is None:
        return None

    def joined(name: str, shape: Shape) -> Tensor:
        axis, dtype = rule.axis(name), config.read[name].dtype
        values = rows[name].reshape(count, math.prod(shape[:axis]), -1).swapaxes(0, 1)
        return Tensor(dtype, with_size(shape, axis, shape[axis] * count), values)

    tensors = {name: joined(name, shape) for name, shape in rule.shapes.items()}
    return Stack(config.for_the_reference(tensors, rule.arguments), config, rule, count)
