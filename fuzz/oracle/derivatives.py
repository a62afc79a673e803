"""Forward mode and second derivatives: the references themselves, run on dual numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded, Choice
from ulpfuzz.arithmetic.differentiating import Differentiating
from ulpfuzz.arithmetic.dual import Dual, tangent
from ulpfuzz.arithmetic.steps import spread_over, undefined_unless_finite, undefined_where
from ulpfuzz.reference import backward_of, forward_of, slope_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensor import Tensor

Operands = Mapping[str, Any]
Read = Callable[[Tensor], Bounded]

_FORMS = 4
"""A derivative can be arranged in many ways, and each order may round that many times as much."""


def _certain(result: Any, name: str = "output") -> Bounded:
    own = result[name] if isinstance(result, dict) else result
    return own.hull() if isinstance(own, Choice) else own


def _slope(x: Bounded) -> Bounded:
    """There is none where there is no value."""
    return undefined_where(~(np.isfinite(x.value) & (x.radius < np.inf)), tangent(x))


def _elementwise(backward: Callable[..., Any], operands: Operands, tangents: Operands) -> Bounded:
    """The Jacobian of a function of each element is diagonal, so its backward pass serves."""
    like = reduce(spread_over, operands.values())
    full = {name: spread_over(x, like) for name, x in operands.items()}
    first, *others = (
        _certain(backward(spread_over(t, like), **full), name) for name, t in tangents.items()
    )
    return sum(others, first)


def _library(name: str, operands: Sequence[Bounded], tangents: Sequence[Bounded | None]) -> Bounded:
    backward, names = slope_of(name)
    present = {key: own for key, own in zip(names, tangents, strict=True) if own}
    return _elementwise(backward, dict(zip(names, operands, strict=True)), present)


class _Along:
    """One direction, in which values of an arithmetic become dual."""

    def __init__(self, operands: Operands, tangents: Mapping[str, Bounded]) -> None:
        self.arithmetic = Differentiating(next(iter(tangents.values())).arithmetic, _library)
        self.operands = {
            name: Dual(x, tangents[name], self.arithmetic) if name in tangents else self.held(x)
            for name, x in operands.items()
        }

    def held(self, x: Any) -> Any:
        return self.arithmetic.held(x) if isinstance(x, Bounded) else x


def _forward_mode(case: Case, operands: Operands, tangents: Mapping[str, Bounded]) -> Bounded:
    if case.spec.broadcasts:
        return _elementwise(partial(backward_of(case.spec), **case.arguments), operands, tangents)
    duals = _Along(operands, tangents).operands
    return tangent(_certain(forward_of(case.spec)(**duals, **case.arguments)))


def _judged(x: Bounded, order: int) -> Bounded:
    return undefined_unless_finite(x.widened(np.asarray(x.radius * (_FORMS**order - 1))))


def derivatives(case: Case, operands: Operands, read: Read) -> Iterator[tuple[str, Bounded]]:
    """The outputs that a case has for its tangents."""
    tangents = {name: read(tensor) for name, tensor in case.tangents.items()}
    yield "tangent_output", _judged(_forward_mode(case, operands, tangents), 1)
    if case.second_tangents:
        second = _Along(operands, {name: read(t) for name, t in case.second_tangents.items()})
        first = {name: second.held(x) for name, x in tangents.items()}
        yield (
            "tangent_tangent_output",
            _judged(_slope(_forward_mode(case, second.operands, first)), 2),
        )
    if case.grad_output is not None:
        along = _Along(operands, tangents)
        gradients = backward_of(case.spec)(
            along.held(read(case.grad_output)), **along.operands, **case.arguments
        )
        for name in case.differentiable:
            yield f"tangent_grad_{name}", _judged(_slope(_certain(gradients, name)), 2)
