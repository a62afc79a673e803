"""The rules for the other ways of calling an op: with tangents, into `out`, or in place."""

from typing import TYPE_CHECKING

from .errors import CaseError, require, shown, unknown
from .ops.spec import Output
from .tensor import Tensor

if TYPE_CHECKING:
    from .case import Case

DIRECTIONS = {"tangents": "tangent_", "second_tangents": "second_tangent_"}
"""The fields that hold tangents, each with the prefix of their names among a case's tensors."""


def _fits(field: str, tensor: Tensor, wanted: Output, whose: str) -> None:
    require(not tensor.storage.sparse, f"{field}.storage", "expected dense")
    if tensor.shape != wanted.shape:
        raise CaseError(
            f"{field}.shape", f"found {shown(tensor.shape)}; {whose} has {shown(wanted.shape)}"
        )
    require(
        tensor.dtype == wanted.dtype,
        f"{field}.dtype",
        f"found {tensor.dtype}; {whose} is {wanted.dtype}",
    )


def _check_tangents(case: "Case") -> None:
    require(case.tangents or not case.second_tangents, "second_tangents", "needs tangents")
    require(not (case.tangents and case.spec.graph), "tangents", "a graph takes none")
    for field in DIRECTIONS:
        for name, tangent in getattr(case, field).items():
            if name not in case.differentiable:
                raise CaseError(field, unknown("input with a gradient", name, case.differentiable))
            _fits(
                f"{field}.{name}",
                tangent,
                Output(case.inputs[name].shape, case.inputs[name].dtype),
                "its input",
            )


def may_be_out(case: "Case") -> list[str]:
    """The inputs that PyTorch lets the op write over: each element is read before it is written."""
    spec = case.spec
    updates = spec.family == "index" or (spec.family == "linalg" and "beta" in spec.params)
    return list(case.inputs) if spec.broadcasts else ["input"] * updates


def _check_target(case: "Case") -> None:
    require(case.out is None or not case.in_place, "in_place", "give either it or out")
    if case.out is not None:
        require(not case.spec.graph, "out", "a graph takes none")
        require(
            case.grad_output is None and not case.tangents,
            "out",
            "PyTorch has no derivatives with it",
        )
    if isinstance(case.out, str) and case.out not in may_be_out(case):
        raise CaseError(
            "out", unknown("input that may be written over", case.out, may_be_out(case))
        )
    if case.in_place and case.spec.graph:
        require(
            len(case.signature.outputs) == 1 and not case.traced,
            "in_place",
            "needs a graph with one output",
        )
    if name := case.written:
        field = "out" if isinstance(case.out, Tensor) else f"inputs.{name}"
        _fits(field, case.tensors[name], case.signature.outputs["output"], "the output")
        require(
            case.tensors[name].layout != "broadcast",
            f"{field}.strides",
            "it is written to, so its elements cannot share memory",
        )


def check_call_forms(case: "Case") -> None:
    for name, tensor in case.inputs.items():
        require(
            not tensor.storage.sparse,
            f"inputs.{name}.storage",
            "expected dense, in this form of call",
        )
    _check_tangents(case)
    _check_target(case)
