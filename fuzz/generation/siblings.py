"""A finding's case, recast for the ops that may share its kernel or its mistake."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import FLOATS
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.spec import Op
from ulpfuzz.strategies.tensor import Tensor


def _rank(op: str) -> int:
    found = re.search(r"(\d)d$", op)
    return int(found[1]) if found else 0


def _with_rank(case: Case, op: Op) -> Case:
    """Spatial axes of size 1 are added or removed in front of the others."""
    old, extra = _rank(case.op), _rank(op.name) - _rank(case.op)

    def resized(sizes: tuple[int, ...], filler: int) -> tuple[int, ...]:
        return (*sizes[:-old], *(filler,) * extra, *sizes[-old - min(extra, 0) :])

    def tensor(t: Tensor) -> Tensor:
        if len(t.shape) <= old:
            return t
        strides = t.strides and resized(t.strides, t.strides[-old] * t.shape[-old])
        return replace(t, shape=resized(t.shape, 1), strides=strides)

    params = {
        name: resized(value, 0 if "padding" in name else 1) if isinstance(value, tuple) else value
        for name, value in case.changed_params.items()
    }
    return case.with_tensors(
        {name: tensor(t) for name, t in case.tensors.items()}, op=op.name, params=params
    )


def _as_op(case: Case, op: Op) -> Case:
    """An input for which the op has another name takes the first place that is free."""
    free = (name for name in op.inputs if name not in case.inputs)
    inputs = {k if k in op.inputs else next(free, k): t for k, t in case.inputs.items()}
    return replace(case, op=op.name, inputs=inputs, params=case.changed_params)


def siblings(case: Case, distant: bool) -> Iterator[Case]:
    """The op in its other ranks. With `distant`, every op of its family that takes the case."""
    for op in OPS.values():
        if op.name == case.op or op.family != case.spec.family:
            continue
        with suppress(CaseError):
            if _rank(case.op) and op.name[:-2] == case.op[:-2]:
                yield _with_rank(case, op).with_valid_values()
            elif distant:
                yield _as_op(case, op).with_valid_values()


def variations(case: Case) -> Iterator[Case]:
    """The case in each other dtype, and with gradients."""
    others = (edits.with_dtype(case, dtype) for dtype in FLOATS if dtype != case.dtype)
    yield from map(edits.with_gradients, filter(None, others))
    if case.grad_output is None and case.differentiable:
        yield edits.with_gradients(case)
