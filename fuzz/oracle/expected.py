"""Evaluating a case's reference in an arithmetic."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded, Choice
from ulpfuzz.arithmetic.exact import Exact
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.steps import stored, undefined_unless_finite
from ulpfuzz.arithmetic.traits import OF_FLOAT8, OWN_KERNEL, SATURATES, TYPICAL
from ulpfuzz.arithmetic.typical import Typical
from ulpfuzz.reference import backward_of, forward_of
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, FLOAT8, DType, Shape
from ulpfuzz.strategies.tensor import Tensor

from .derivatives import derivatives
from .graph import Evaluation

Expected = dict[str, Bounded | Choice]
"""By output name. Each has its output's elements in row-major order, but maybe not its shape."""


def working_dtype(case: Case) -> DType:
    """The output's, unless floats give integers, as in an argmax or a cast."""
    output, own = DTYPES[case.outputs["output"].dtype], DTYPES[case.dtype]
    if case.spec.graph and not (own.floating or output.floating):
        return DTYPES["float32"]
    return own if own.floating and not output.floating else output


def arithmetic_for(case: Case, traits: Collection[str], ceiling: bool = False) -> Arithmetic:
    dtype = working_dtype(case)
    if dtype.floating:
        model = Typical if TYPICAL in traits else Rounding
        switches = {OWN_KERNEL} if case.traced else set()
        switches |= {OF_FLOAT8 for tensor in case.inputs.values() if tensor.dtype in FLOAT8}
        return model(dtype, {*traits, *case.traits, *switches}, ceiling)
    scalars = [abs(value) for value in case.params.values() if type(value) is int]
    largest = max([*scalars, *(tensor.magnitude for tensor in case.inputs.values())])
    return Exact(dtype, largest, wraps=SATURATES not in traits)


def evaluate(case: Case, arithmetic: Arithmetic) -> Expected:
    """The caller silences NumPy's warnings, here and while it reads deferred results."""
    if case.graph and (case.graph.sampled or case.snippet):
        unknown = {name: _unknown(shape, arithmetic) for name, (shape, _) in case.outputs.items()}
        return unknown | ({} if case.graph.sampled else Evaluation(case, arithmetic).expected())
    if case.spec.graph:
        return Evaluation(case, arithmetic).expected()
    arithmetic.holds_whole = bool(case.tangents)
    inputs: dict[str, Any] = dict.fromkeys(case.spec.inputs)
    if case.signature.as_rows:
        rows = {k: replace(t, shape=(1,), strides=None) for k, t in case.tensors.items()}
        case = case.with_tensors(rows)
    for name, tensor in case.inputs.items():
        if tensor.dtype == "bool" and name == "attn_mask":  # A mask of scores.
            tensor = Tensor.of(np.where(tensor.array, 0, -np.inf), case.dtype)
        raw = name in case.indexes
        inputs[name] = tensor.array if raw else _operand(case, tensor, arithmetic)
    result = forward_of(case.spec)(**inputs, **case.arguments)
    expected: Expected = result if isinstance(result, dict) else {"output": result}
    if case.grad_output is not None:
        grad_output = _operand(case, case.grad_output, arithmetic)
        gradients = backward_of(case.spec)(grad_output, **inputs, **case.arguments)
        for name in case.differentiable:
            gradient = gradients[name] if isinstance(gradients, dict) else gradients
            expected[f"grad_{name}"] = gradient.changed(_gradient_rules(case, case.inputs[name]))
    if case.tangents:
        expected |= derivatives(case, inputs, partial(_operand, case, arithmetic=arithmetic))
    return expected


def _unknown(shape: Shape, arithmetic: Arithmetic) -> Bounded:
    return Bounded(np.broadcast_to(0.0, shape), np.broadcast_to(np.inf, shape), arithmetic)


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

    def as_given(x: Bounded) -> Bounded:
        if case.spec.promotes and tensor.dtype != case.dtype:
            x = arithmetic.converted(x)
        if tensor.storage.duplicates:
            x = arithmetic.stored(x)  # Its parts may enter the result one by one.
        return arithmetic.with_implicit_zeros(x) if tensor.storage.sparse else x

    return arithmetic.read(tensor.array, as_given)
