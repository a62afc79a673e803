"""Sums over named indices."""

import math

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.plain import Dot
from ulpfuzz.arithmetic.steps import contract, in_any_order, undefined_where
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.ops.contraction import labels_of

from .elementwise import Gradients
from .selection import added_at, positions


def _contract(first: str, second: str, output: str, a: Bounded, b: Bounded) -> Bounded:
    def product(x: Array, y: Array, dot: Dot) -> Array:
        return np.asarray(np.einsum(f"{first},{second}->{output}", x, y), x.dtype)

    sizes = dict(zip(first + second, a.shape + b.shape, strict=True))
    terms = math.prod(size for label, size in sizes.items() if label not in output)
    result = contract(product, a, b, terms)
    lone = [
        label for label in sizes if label not in output and (label in first) != (label in second)
    ]
    if not lone or not second or np.dtype(a.arithmetic.dtype).kind != "f":
        return result
    # An index of one operand alone may be summed first, and that sum then meets the other.
    finite = np.isfinite(a.value).all() and np.isfinite(b.value).all()
    return undefined_where(np.array(not finite), in_any_order(result, a, b, terms=terms))


def _operands(
    input: Bounded, other: Bounded | None, equation: str
) -> tuple[str, str, str, Bounded]:
    terms, output = labels_of(equation, [x.shape for x in (input, other) if x])
    return terms[0], "".join(terms[1:]), output, other or input.exactly(np.ones((), int))


def einsum(input: Bounded, other: Bounded | None, equation: str) -> Bounded:
    first, second, output, other = _operands(input, other, equation)
    return _contract(first, second, output, input, other)


def _gradient(
    grad: Bounded, output: str, own: str, x: Bounded, rest: str, factor: Bounded
) -> Bounded:
    labels = "".join(dict.fromkeys(own))
    reached = "".join(label for label in labels if label in output + rest)
    targets = np.asarray(np.einsum(f"{own}->{labels}", positions(x.shape)))
    slope = _contract(output, rest, reached, grad, factor)
    shape = (
        size if label in reached else 1 for label, size in zip(labels, targets.shape, strict=True)
    )
    return added_at(x.shape, targets, slope.reshape(*shape))


def einsum_backward(
    grad: Bounded, input: Bounded, other: Bounded | None, equation: str
) -> Gradients:
    first, second, output, other = _operands(input, other, equation)
    return {
        "input": _gradient(grad, output, first, input, second, other),
        "other": _gradient(grad, output, second, other, first, input),
    }
