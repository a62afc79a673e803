"""Evaluating a case's reference in an arithmetic."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import BLOCK, Bounded, Choice, Deferred
from ulpfuzz.arithmetic.exact import Exact
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.steps import in_any_order, stored, undefined_unless_finite
from ulpfuzz.reference import backward_of, forward_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, Shape
from ulpfuzz.strategies.tensor import Tensor

Expected = dict[str, Bounded | Choice]
"""By output name. Each has its output's elements in row-major order, but maybe not its shape."""

_WHOLE_BLOCKS = 4
"""An input of up to this many blocks is held whole. A deferred step is redone for each use."""


def working_dtype(case: Case) -> DType:
    """The output's, unless floats give integers, as in an argmax or a cast."""
    output, own = DTYPES[case.outputs["output"].dtype], DTYPES[case.dtype]
    return own if own.floating and not output.floating else output


def arithmetic_for(case: Case, traits: Collection[str], ceiling: bool = False) -> Arithmetic:
    dtype = working_dtype(case)
    if dtype.floating:
        return Rounding(dtype, traits, ceiling)
    scalars = [abs(value) for value in case.params.values() if type(value) is int]
    return Exact(dtype, max([*scalars, *(tensor.magnitude for tensor in case.inputs.values())]))


def evaluate(case: Case, arithmetic: Arithmetic) -> Expected:
    """The caller silences NumPy's warnings, here and while it reads deferred results."""
    if case.spec.steps:
        return _chain(case, arithmetic)
    inputs: dict[str, Any] = dict.fromkeys(case.spec.inputs)
    for name, tensor in case.inputs.items():
        raw = name in case.indexes
        inputs[name] = tensor.array if raw else _operand(case, tensor, arithmetic)
    result = forward_of(case.spec)(**inputs, **case.arguments)
    expected: Expected = result if isinstance(result, dict) else {"output": result}
    if case.grad_output is not None:
        grad_output = _operand(case, case.grad_output, arithmetic)
        gradients = backward_of(case.spec)(grad_output, **inputs, **case.arguments)
        for name in case.differentiable:
            gradient = gradients[name] if isinstance(gradients, dict) else gradients
            expected[f"grad_{name}"] = _each(gradient, _gradient_rules(case, case.inputs[name]))
    return expected


def _chain(case: Case, arithmetic: Arithmetic) -> Expected:
    """Each step works in its own dtype, and its output may be rounded to that or kept wider."""
    carried, factors = None, []
    for step, own in zip(case.spec.steps, case.steps, strict=True):
        inner = arithmetic.for_dtype(working_dtype(own))
        inputs: dict[str, Any] = dict.fromkeys(own.spec.inputs)
        inputs |= {k: _operand(own, t, inner) for k, t in own.inputs.items() if k != step.link}
        factors += [x for x in inputs.values() if x is not None]
        if carried is not None and step.link:
            inputs[step.link] = inner.adopted(stored(carried)).reshape(*own.inputs[step.link].shape)
        result = forward_of(own.spec)(**inputs, **own.arguments)
        carried = result["output"] if isinstance(result, dict) else result
    assert carried is not None
    # An optimiser may reorder steps. An infinity, or a product that underflows, then meets other
    # operands.
    carried = in_any_order(carried, *factors, terms=max(own.signature.terms for own in case.steps))
    return {"output": undefined_unless_finite(carried)}


def _each(result: Bounded | Choice, change: Callable[[Bounded], Bounded]) -> Bounded | Choice:
    if isinstance(result, Bounded):
        return change(result)
    return Choice(change(result.usual), lambda actual: change(result.nearest(actual)))


def _gradient_rules(case: Case, tensor: Tensor) -> Callable[[Bounded], Bounded]:
    def apply(gradient: Bounded) -> Bounded:
        if case.spec.promotes and tensor.dtype != case.dtype:
            gradient = stored(gradient)  # It is computed in the output's dtype, then converted.
        if tensor.storage.sparse and case.spec.sparse_inputs:
            # A sparse kernel may give gradients for the stored entries alone.
            implicit = (tensor.array == 0).reshape(gradient.shape)
            gradient = gradient.widened(np.where(implicit, np.inf, 0))
        # Frameworks disagree, with reason, on whether 0 times infinity arises in a gradient.
        return undefined_unless_finite(gradient)

    return apply


def _operand(case: Case, tensor: Tensor, arithmetic: Arithmetic) -> Bounded:
    if not isinstance(arithmetic, Rounding):
        return arithmetic.input(tensor.array)

    def as_given(values: Array) -> Bounded:
        x = arithmetic.input(values)
        if case.spec.promotes and tensor.dtype != case.dtype:
            x = arithmetic.converted(x)
        if tensor.storage.duplicates:
            x = arithmetic.stored(x)  # Its parts may enter the result one by one.
        return arithmetic.with_implicit_zeros(x) if tensor.storage.sparse else x

    def read(values: Array) -> Bounded:
        if values.size <= _WHOLE_BLOCKS * BLOCK:
            return as_given(values)

        def reshaped(shape: Shape) -> Bounded:
            return read(values.reshape(shape))

        return Deferred(values.shape, lambda index: as_given(values[index]), arithmetic, reshaped)

    return read(tensor.array)
