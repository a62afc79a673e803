"""Matrix products."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.steps import in_any_order, matrix_product, sum_to

from .elementwise import Gradients


def _matrices(input: Bounded, other: Bounded) -> tuple[Bounded, Bounded]:
    left = input.reshape(1, *input.shape) if input.ndim == 1 else input
    return left, other.reshape(*other.shape, 1) if other.ndim == 1 else other


def matmul(input: Bounded, other: Bounded) -> Bounded:
    return matrix_product(*_matrices(input, other))


def matmul_backward(grad: Bounded, input: Bounded, other: Bounded) -> Gradients:
    left, right = _matrices(input, other)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    grad = grad.reshape(*batch, left.shape[-2], right.shape[-1])
    return {
        "input": matrix_product(grad, right.T, batch=left.shape[:-2]),
        "other": matrix_product(left.T, grad, batch=right.shape[:-2]),
    }


def _rows(x: Bounded, weight: Bounded) -> Bounded:
    """Only a stack of sets of values has more than one matrix of weights."""
    sets = weight.shape[:-2]
    return x.reshape(*sets, math.prod(x.shape[len(sets) : -1]), x.shape[-1])


def linear(input: Bounded, weight: Bounded, bias: Bounded | None) -> Bounded:
    return matrix_product(_rows(input, weight), weight.T, start=bias)


def linear_backward(
    grad: Bounded, input: Bounded, weight: Bounded, bias: Bounded | None
) -> Gradients:
    grad = _rows(grad, weight)
    return {
        "input": matrix_product(grad, weight),
        "weight": matrix_product(grad.T, _rows(input, weight)),
        "bias": grad.sum((grad.ndim - 2,), final=True),
    }


def _scaled_product(alpha: float, a: Bounded, b: Bounded, start: Bounded | None = None) -> Bounded:
    result = matrix_product(a * alpha, b, start)
    return result if alpha == 1 else in_any_order(result, alpha, a, b, terms=a.shape[-1])


def addmm(input: Bounded, mat1: Bounded, mat2: Bounded, beta: float, alpha: float) -> Bounded:
    return _scaled_product(alpha, mat1, mat2, start=input * beta if beta else None)


def addmm_backward(
    grad: Bounded, input: Bounded, mat1: Bounded, mat2: Bounded, beta: float, alpha: float
) -> Gradients:
    return {
        "input": sum_to(grad * beta, input.shape),
        "mat1": _scaled_product(alpha, grad, mat2.T),
        "mat2": _scaled_product(alpha, mat1.T, grad),
    }


def _renamed(
    forward: Callable[..., Bounded], backward: Callable[..., Gradients], **names: str
) -> tuple[Callable[..., Bounded], Callable[..., Gradients]]:
    """The same op, for inputs that have other names."""

    def own(arguments: dict[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in arguments.items()}

    def gradients(grad: Bounded, **arguments: Any) -> Gradients:
        found = backward(grad, **own(arguments))
        return found | {new: found[old] for new, old in names.items()}

    return lambda **arguments: forward(**own(arguments)), gradients


mm, mm_backward = bmm, bmm_backward = _renamed(matmul, matmul_backward, mat2="other")
mv, mv_backward = _renamed(matmul, matmul_backward, vec="other")
dot, dot_backward = _renamed(matmul, matmul_backward, tensor="other")
baddbmm, baddbmm_backward = _renamed(addmm, addmm_backward, batch1="mat1", batch2="mat2")


def addmv(input: Bounded, mat: Bounded, vec: Bounded, **scales: float) -> Bounded:
    return addmm(input.reshape(*input.shape, 1), mat, vec.reshape(*vec.shape, 1), **scales)


def addmv_backward(
    grad: Bounded, input: Bounded, mat: Bounded, vec: Bounded, **scales: float
) -> Gradients:
    grad, input, vec = (x.reshape(*x.shape, 1) for x in (grad, input, vec))
    found = addmm_backward(grad, input, mat, vec, **scales)
    return {"input": found["input"], "mat": found["mat1"], "vec": found["mat2"]}
