"""Evaluating a graph: each step's own reference in order, and then its gradients in reverse.

A step works in its own dtype. What it passes on may be rounded to that dtype, or kept wider.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ulpfuzz.arithmetic.bounded import EXACT, Bounded, Choice, Deferred, in_blocks, pointwise
from ulpfuzz.arithmetic.plain import Arithmetic
from ulpfuzz.arithmetic.rounding import Rounding
from ulpfuzz.arithmetic.steps import (
    exact_if_held,
    in_any_order,
    relative,
    rounded,
    spread_over,
    sum_to,
    undefined_unless_finite,
    undefined_where,
)
from ulpfuzz.reference import backward_of, forward_of
from ulpfuzz.reference.structure import filler
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array, DType, Shape
from ulpfuzz.strategies.graph import value_name
from ulpfuzz.strategies.ops.graph import Step, resolve
from ulpfuzz.strategies.ops.structure import STEP_FUNCTIONS
from ulpfuzz.strategies.tensor import Tensor

from .fusion import attention_products, returned_narrow

Result = Bounded | Choice

_DEEPEST = 24
"""Deferred steps call each other, so a longer run of them would exhaust Python's stack."""
_ARITHMETIC = ("add", "sub", "mul", "div")
"""A zero point is added to a rounded value, and a cast to 8 bits would truncate any doubt."""
_LOWEST = [-DTYPES[name].largest for name in ("float64", "float32", "bfloat16", "float16")]


def _certain(result: Result) -> Bounded:
    """All the right answers as one range, or one of them if the arithmetic has no ranges."""
    if not isinstance(result, Choice):
        return result
    return result.hull() if isinstance(result.usual.arithmetic, Rounding) else result.usual


def _adopted(x: Bounded, arithmetic: Arithmetic) -> Bounded:
    if x.arithmetic is arithmetic:
        return in_blocks(x)
    if isinstance(x := in_blocks(x), Deferred):
        return x.mapped(arithmetic.adopted, arithmetic)
    return arithmetic.adopted(x)


def _for(step: Step, x: Bounded) -> Bounded:
    """A product reads its operands by columns and many times, so they are computed only once."""
    whole = step.signature.terms > 1 and step.op.family not in ("reduce", "norm", "loss")
    return Bounded(x.value, x.radius, x.arithmetic) if whole else x


@pointwise
def _masks_as_infinite(x: Bounded) -> Bounded:
    lowest = np.isin(x.value, _LOWEST)
    if not lowest.any():
        return x
    radius = x.radius if x.radius is EXACT else np.where(lowest, 0, x.radius)
    return x.arithmetic.adopted(Bounded(np.where(lowest, -np.inf, x.value), radius, x.arithmetic))


def _as_returned(x: Bounded, dtype: DType, otherwise: Bounded) -> Bounded:
    """Rounded for certain, where all that `x` may be rounds to one number."""
    if not isinstance(x.arithmetic, Rounding) or x.arithmetic.may_contradict:
        return otherwise
    x = x.reshape(*otherwise.shape)
    low, high = dtype.nearest(x.value - x.radius), dtype.nearest(x.value + x.radius)
    sure = (low == high) & np.isfinite(low)
    value, radius = np.where(sure, low, otherwise.value), np.where(sure, 0, otherwise.radius)
    return Bounded(value, radius, x.arithmetic)


def _narrows(cast: Step) -> bool:
    before, after = DTYPES[cast.inputs["input"].dtype], DTYPES[cast.output.dtype]
    return not (before.floating or after.floating) or (
        before.floating and after.narrow and not before.narrow
    )


def _moves(step: Step) -> bool:
    """Whether it gives only numbers that its operands hold."""
    if step.op.name == "to":
        before, after = DTYPES[step.inputs["input"].dtype], DTYPES[step.output.dtype]
        wider = after.precision >= before.precision and after.largest >= before.largest
        return wider or not after.floating
    return step.op.family in ("structure", "shape") or step.op.selects


def _in_doubt(step: Step, index: Bounded, shape: Shape) -> Array:
    """Which elements of a result of this shape depend on an index that rounding could change."""
    doubt, dim = np.broadcast_to(index.radius != 0, index.shape), step.params.get("dim")
    if dim is not None and doubt.ndim == len(shape) > 0:
        lines = doubt.any(dim, keepdims=True)
        if all(own in (1, size) for own, size in zip(lines.shape, shape, strict=True)):
            return np.asarray(lines)
    return np.asarray(doubt.any())


class Evaluation:
    """`values` and `gradients` hold every intermediate result by name."""

    def __init__(self, case: Case, arithmetic: Arithmetic) -> None:
        assert case.spec.graph is not None
        self._case, self._graph, self._model = case, case.spec.graph, arithmetic
        self._steps, self._types = resolve(self._graph, case.inputs, case.params)
        self._arithmetics: dict[DType, Arithmetic] = {}
        self._depths: defaultdict[str, int] = defaultdict(int)
        leaves = {name: case.inputs[name] for name in self._graph.inputs if name in case.inputs}
        leaves |= self._graph.constants
        self.values = {name: self._read(tensor) for name, tensor in leaves.items()}
        self.gradients: dict[str, Result] = {}
        self._results: dict[str, Result] = dict(self.values)
        """Before the rounding that a later step would see."""
        self._factors = [self.values[name] for name, t in leaves.items() if t.dtype != "bool"]
        fills = [abs(step.params.get("value") or 0) for step in self._steps]
        peak = max([0, *fills, *(np.nan_to_num(t.magnitude, nan=np.inf) for t in leaves.values())])
        self._may_mask = case.traced and peak >= -max(_LOWEST)
        floats = (DTYPES[t.dtype] for t in leaves.values() if DTYPES[t.dtype].narrow)
        self._tile = min(floats, key=lambda d: d.precision, default=None) if case.traced else None
        self._returned = returned_narrow(self._steps, self._graph.outputs) if case.traced else {}
        self._products = attention_products(self._steps) if self._tile else {}
        self._quantises = case.traced and any(s.op.name in STEP_FUNCTIONS for s in self._steps)
        for step in self._steps:
            self._forward(step)
        # PyTorch decomposes a function by its values alone, which leaves a snippet's slopes open.
        if case.grad_output is not None and not case.snippet:
            self._backward()

    def _arithmetic(self, dtype: str | DType) -> Arithmetic:
        """Integers and bools are held as floats, which have room for a doubt."""
        own = DTYPES[dtype] if isinstance(dtype, str) else dtype
        own = own if own.floating else DTYPES["float32"]
        if own not in self._arithmetics:
            self._arithmetics[own] = self._model.for_dtype(own)
        return self._arithmetics[own]

    def _arithmetic_of(self, step: Step) -> Arithmetic:
        if self._tile and step.op.family == "attention":
            return self._arithmetic(self._tile)
        if step.name in self._returned and not _moves(step):
            return self._arithmetic(self._returned[step.name])
        dtypes = step.output.dtype, *(tensor.dtype for tensor in step.inputs.values())
        return self._arithmetic(next((d for d in dtypes if DTYPES[d].floating), "float32"))

    def _read(self, tensor: Tensor) -> Bounded:
        return self._arithmetic(tensor.dtype).read(tensor.array)

    def _as(self, dtype: str | DType, x: Bounded) -> Bounded:
        """`x`, which may have been rounded to this dtype."""
        return _adopted(rounded(_adopted(x, self._arithmetic(dtype))), x.arithmetic)

    def _is_shown(self, name: str) -> bool:
        """Whether an optimiser's caller sees this value, and would see a contradiction."""
        return not self._case.traced and name in self._graph.outputs.values()

    def _operands(self, step: Step) -> dict[str, Any]:
        arithmetic, op = self._arithmetic_of(step), step.op
        operands: dict[str, Any] = dict.fromkeys(op.inputs)
        for name, source in step.sources.items():
            x, dtype = (
                _adopted(_for(step, self.values[source]), arithmetic),
                DTYPES[self._types[source].dtype],
            )
            if name in op.indexes and not dtype.floating:
                operands[name] = np.nan_to_num(x.value).astype(np.int64)
                continue
            if op.name in STEP_FUNCTIONS and dtype.narrow and self._is_shown(source):
                x = _as_returned(_adopted(_certain(self._results[source]), arithmetic), dtype, x)
            if op.promotes and len({tensor.dtype for tensor in step.inputs.values()}) > 1:
                x = rounded(x)
            if self._tile and step.name in self._products and not dtype.narrow:
                x = self._as(self._tile, x)
            if self._may_mask and op.takes_masks:
                x = _masks_as_infinite(x)
            operands[name] = x
        return operands

    def _doubting(self, step: Step, result: Result) -> Result:
        """The result of an op that takes indices, undefined where it follows one in doubt."""
        for name in step.op.indexes.keys() & step.sources.keys():
            index = self.values[step.sources[name]]
            if not DTYPES[step.inputs[name].dtype].floating and (index.radius != 0).any():
                result = _certain(result)
                result = undefined_where(_in_doubt(step, index, result.shape), result)
        return result

    def _kept(self, name: str, x: Bounded, depth: int) -> Bounded:
        shape = self._types[name.removeprefix("grad ")].shape
        if isinstance(x, Deferred) and depth >= _DEEPEST:
            x, depth = Bounded(x.value, x.radius, x.arithmetic), 0
        self._depths[name] = depth
        return x.reshape(*shape)

    def _forward(self, step: Step) -> None:
        if step.sources:
            operands = self._operands(step)
            found = forward_of(step.op)(**operands, **step.arguments)
            plain = step.params.get("alpha", 1) == 1 and not step.params.get("rounding_mode")
            if self._quantises and step.op.name in _ARITHMETIC and plain:
                pair, dtype = (operands["input"], operands["other"]), DTYPES[step.output.dtype]
                found = exact_if_held(found, *pair, dtype, step.op.name == "div")
        else:
            found = filler(self._arithmetic_of(step).constant(1), step.params["value"])
            found = found.rearranged(lambda x: np.broadcast_to(x, step.output.shape))
        depth = 1 + max((self._depths[source] for source in step.sources.values()), default=0)
        for output, result in (found if isinstance(found, dict) else {"output": found}).items():
            name, result = value_name(step.number, output), self._doubting(step, result)
            x, dtype = _certain(result), DTYPES[self._types[name].dtype]
            if dtype.floating and not _moves(step):
                x = rounded(x)
                # An optimiser may reorder steps, so that an infinity meets other operands.
                x = x if self._case.traced else undefined_unless_finite(x)
                result = result if isinstance(result, Choice) else undefined_unless_finite(result)
            if step.op.name == "to" and _narrows(step):
                # The judge allows for the last rounding, and a choice among ties stays one.
                result = self._results[step.sources["input"]]
            self._results[name], self.values[name] = result, self._kept(name, x, depth)

    def _varying(self) -> set[str]:
        """The values that depend on an input that has a gradient."""
        names = set(self._case.differentiable)
        for step in self._steps:
            if DTYPES[step.output.dtype].floating and names & set(step.sources.values()):
                names.add(step.name)
        return names

    def _total(self, name: str, parts: list[Result]) -> Result:
        if len(parts) == 1:
            return parts[0]
        arithmetic, shape = self._arithmetic(self._types[name].dtype), self._types[name].shape
        terms = [_adopted(_certain(part).reshape(*shape), arithmetic) for part in parts]
        return reduce(lambda total, term: rounded(total + term), terms)

    def _slopes(self, step: Step, grad: Result, wanted: list[str]) -> dict[str, Result]:
        """What a step adds to the gradient of each wanted input, before that is rounded."""
        if isinstance(grad, Choice) and step.op.name in ("to", "reshape"):
            return {"input": grad}  # Tied maxima still share one total.
        name, operands = f"grad {step.name}", self._operands(step)
        seed = self._kept(name, _certain(grad), self._depths[name])
        seed = _adopted(_for(step, seed), self._arithmetic_of(step))
        if self._tile and step.name in self._products:
            seed = self._as(self._tile, seed)
        if self._tile and self._products.get(step.name):
            # The backward pass of attention reads the stored output, for the weights' mean slope.
            seed = relative(seed, self._tile.unit)
        if step.op.broadcasts:
            operands = {key: spread_over(x, seed) for key, x in operands.items()}
        found = backward_of(step.op)(seed, **operands, **step.arguments)
        found = found if isinstance(found, dict) else dict.fromkeys(wanted, found)
        slopes = {key: found[key] for key in wanted if key in found}
        in_its_dtype = partial(self._as, step.output.dtype)
        for key in slopes if step.op.broadcasts else ():
            # PyTorch makes such a slope of several ops, and only then sums over a broadcast.
            for _ in range(step.op.backward_roundings):
                slopes[key] = slopes[key].changed(in_its_dtype)
            if (shape := step.inputs[key].shape) != seed.shape:
                slopes[key] = sum_to(in_its_dtype(_certain(slopes[key])), shape)
        return slopes

    def _passed_back(self, step: Step, key: str, slope: Result) -> Result:
        tensor, size = step.inputs[key], math.prod(step.output.shape)
        arithmetic = self._arithmetic(tensor.dtype)
        slope = self._doubting(step, slope.changed(lambda x: x.reshape(*tensor.shape)))
        if step.op.family == "structure" and size <= tensor.size:
            return slope
        if step.op.name == "to" and not _moves(step):
            return slope
        return slope.changed(lambda x: rounded(_adopted(x, arithmetic)))

    def _backward(self) -> None:
        case, varying = self._case, self._varying()
        parts: defaultdict[str, list[Result]] = defaultdict(list)
        for output, cotangent in case.cotangents.items():
            parts[self._graph.outputs[output]].append(self._read(case.tensors[cotangent]))
        for step in reversed(self._steps):
            if step.name not in parts or step.name not in varying:
                continue
            grad = self.gradients[step.name] = self._total(step.name, parts.pop(step.name))
            sources = step.sources.items()
            wanted = [k for k, v in sources if v in varying and k not in step.op.without_gradient]
            for key, slope in self._slopes(step, grad, wanted).items():
                parts[source := step.sources[key]].append(self._passed_back(step, key, slope))
                self._depths[f"grad {source}"] = self._depths[f"grad {step.name}"] + 2
        for name in case.differentiable:
            unused = replace(case.inputs[name], data=np.zeros(1))
            self.gradients[name] = self._total(name, parts[name] or [self._read(unused)])

    def _final(self) -> Callable[[Bounded], Bounded]:
        if self._case.traced:
            return lambda x: x
        terms = max(step.signature.terms for step in self._steps)

        def reordered(x: Bounded) -> Bounded:
            # After an optimiser has moved a factor, a product may underflow where ours does not.
            factors = (_adopted(factor, x.arithmetic) for factor in self._factors)
            return undefined_unless_finite(in_any_order(x, *factors, terms=terms))

        return reordered

    def expected(self) -> dict[str, Result]:
        case, final, found = self._case, self._final(), {}
        for name, source in self._graph.outputs.items():
            tensor, found[name] = self._types[source], self._results[source].changed(final)
            if source in self._graph.constants and not DTYPES[tensor.dtype].floating:
                found[name] = Bounded(tensor.array.astype(np.int64), EXACT, self._model)
        if case.grad_output is not None and not case.traced:
            self._factors += [self._read(case.tensors[name]) for name in case.cotangents.values()]
        for name in (
            case.differentiable if case.grad_output is not None and not case.snippet else ()
        ):
            gradient = self.gradients[name].changed(final)
            found[f"grad_{name}"] = gradient.changed(undefined_unless_finite)
        return found
