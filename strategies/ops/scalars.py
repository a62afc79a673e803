"""The ops along an axis that PyTorch also takes at rank 0, as if on one element."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ..errors import require
from .spec import Inputs, Op, Output, Params, Signature

T = TypeVar("T")

_NAMES = "sort topk transpose gather index_select index_add scatter scatter_add scatter_reduce"


def _scalar(inputs: Inputs) -> bool:
    return not any(tensor.shape for tensor in inputs.values())


def _on_rows(function: Callable[[Inputs, Params], T]) -> Callable[[Inputs, Params], T]:
    def apply(inputs: Inputs, params: Params) -> T:
        rows = {
            name: replace(t, shape=(1,), strides=None)
            for name, t in inputs.items()
            if _scalar(inputs)
        }
        return function(rows or inputs, params)

    return apply


def with_scalars(op: Op) -> Op:
    if op.name not in _NAMES.split():
        return op

    def check(inputs: Inputs, params: Params) -> Signature:
        found = _on_rows(op.check)(inputs, params)
        empty = _scalar(inputs) and 0 in found.outputs["output"].shape
        require(not empty, "params", "at rank 0, the result has one element")
        outputs = {name: Output((), output.dtype) for name, output in found.outputs.items()}
        return Signature(outputs, only_pytorch=True, as_rows=True) if _scalar(inputs) else found

    return replace(
        op,
        check=check,
        dimensions=lambda inputs, params: [] if _scalar(inputs) else op.dimensions(inputs, params),
        indexes={name: _on_rows(extent) for name, extent in op.indexes.items()},
    )
