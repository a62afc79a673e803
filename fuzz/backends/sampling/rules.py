"""The noise that each kind of step gets. docs/internals/budget.md gives the reasons."""

from collections.abc import Callable, Collection, Sequence

import torch

from ulpfuzz.arithmetic.traits import FAST_MATH, OF_FLOAT8, TENSOR_CORES

from ..own.aten import Call
from .noise import Noise, unit_of, working_unit
from .shadows import is_rounded, parts
from .steps import Kind, in_backward, kind_of, saturates

_TERM, _TOTAL = 64, 256
"""Roundoffs by which each term of a sum moves, and by which all its totals do together. That is
four times the typical error of 1,024 random terms in order, and the error of as many equal ones.
"""
_WITHIN = 16
"""Roundoffs of a step within an op's formula."""
_TIMES = 4
"""What a sampled run's error is, beside a correct kernel's."""
_SOFTMAXES = ("_softmax", "_safe_softmax", "_log_softmax")
_MASKING = 2.0**100
_TF32 = 2.0**-10
_NARROW_PRODUCTS = {"tf32", "fast_conv"}
_FAST_ABSOLUTE, _FAST_TANH = 2.0**-21, 2.0**-11
"""The documented errors of CUDA's fast logarithm and sine, and of its fast tanh."""
_EXACTLY_SUMMED = 2**24


def _each_part(change: Callable[[torch.Tensor], torch.Tensor], wide: torch.Tensor) -> torch.Tensor:
    if not is_rounded(wide) or wide.layout != torch.strided or not wide.numel():
        return wide
    changed = change(parts(wide.resolve_conj()).resolve_neg())
    return torch.view_as_complex(changed.contiguous()) if wide.is_complex() else changed


def are_whole(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether they hold small whole numbers, whose sums and products are exact in any order."""
    floats = [own for own in tensors if is_rounded(own) and own.numel()]
    if any(own.is_complex() or own.layout != torch.strided for own in floats):
        return False
    return all(float(own[(0,) * own.ndim]).is_integer() for own in floats) and all(
        bool(((own == own.round()) & (own.abs() < _EXACTLY_SUMMED)).all()) for own in floats
    )


class Rules:
    def __init__(self, noise: Noise, traits: Collection[str], tile: torch.dtype | None) -> None:
        """`tile` is the 16-bit dtype of a user's inputs, if they have one.

        A fused kernel feeds its products in that dtype, and its backward pass reads what it has
        stored in it, although the reference may do all that in float32.
        """
        self._noise, self._tile = noise, tile
        self._narrow_products = not _NARROW_PRODUCTS.isdisjoint(traits)
        self._fast, self._truncates = FAST_MATH in traits, TENSOR_CORES in traits
        self._of_float8 = OF_FLOAT8 in traits
        """A reference widens such inputs before it multiplies them, and a kernel does not."""

    def _stored_as(self, dtype: torch.dtype) -> torch.dtype:
        return self._tile if self._tile and dtype == torch.float32 and in_backward() else dtype

    def terms(self, values: torch.Tensor, dtype: torch.dtype, kind: Kind) -> torch.Tensor:
        """An operand of an op that adds up. It has this dtype."""
        noise = self._noise

        def change(own: torch.Tensor) -> torch.Tensor:
            real = dtype.to_real()
            share = _TERM * working_unit(real)
            if kind == Kind.PRODUCT and self._tile and real == torch.float32:
                own = noise.rounded(own, self._tile)
            elif (stored := self._stored_as(real)) != real:
                share = _TIMES * unit_of(stored)
            if kind == Kind.PRODUCT and self._narrow_products and real != torch.float64:
                share = _TIMES * max(_TF32, unit_of(real))
                own = noise.scaled(own, _TF32)  # Hardware truncates, which shrinks every operand.
            if kind == Kind.PRODUCT and self._truncates and (self._of_float8 or real.itemsize == 1):
                share = _TIMES * _TF32  # Products of float8 are added in 14 bits, and cut off.
                own = noise.scaled(own, share)
            return noise.moved(own, share)

        return _each_part(change, values)

    def total(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if are_whole([values]):  # A count, beside the op's other results.
            return values
        return self._noise.scaled(values, _TOTAL * working_unit(dtype.to_real()))

    def of_formula(
        self, wide: Call, results: Sequence[torch.Tensor], values: torch.Tensor, dtype: torch.dtype
    ) -> torch.Tensor:
        """The errors that lie within an op, and that moving its operands does not bring out.

        `values` is one of its `results`, and has this dtype.
        """
        if values.is_complex() and values.layout == torch.strided and values.numel():
            # Each part of a complex result is only as accurate as its modulus.
            noise = torch.view_as_complex(self._noise.uniform(parts(values.resolve_conj())).clone())
            size = values.abs().nan_to_num_(0, 0)
            return values + noise * size * (_TIMES * working_unit(dtype.to_real()))
        if not values.is_floating_point() or not values.numel() or not wide.operands:
            return values
        first, share = wide.operands[0], _WITHIN * working_unit(dtype)
        if self._fast and dtype != torch.float64:
            values = self._approximated(wide.name.removesuffix("_"), values)
        if wide.name.removesuffix("_") == "div" and "rounding_mode" not in wide.arguments:
            return self._quotient(wide, values, dtype)
        if wide.name == "native_layer_norm" and values is results[0]:
            # The mean is rounded, which shifts a whole row.
            shift = (results[1] * results[2]).nan_to_num_(0, 0, 0) * self._noise.uniform(results[1])
            weight = wide.arguments["weight"]
            return values + shift * share * (1 if weight is None else weight)
        if wide.name == "_softmax_backward_data":
            # A kernel subtracts the mean slope of a row, however small the difference is.
            slopes = first.nan_to_num(0, 0, 0).square()
            size = slopes.mean(wide.arguments["dim"], True).maximum(slopes.mean()).sqrt()
            share = _TIMES * unit_of(self._stored_as(dtype)) if self._tile else share
            return values + wide.operands[1] * size * self._noise.uniform(size) * share
        if wide.name in _SOFTMAXES:
            # A kernel may take exp(score - logsumexp), and round both at the size of the scores.
            peak = first.amax(wide.arguments["dim"], True).abs()
            shift = self._noise.uniform(values) * peak.where(peak < _MASKING, 0) * share
            values = values + shift if "log" in wide.name else values * shift.exp()
        if wide.name.endswith("_backward") and kind_of(wide) == Kind.OTHER:
            # Its terms may cancel in a way that no moved operand disturbs, as weights that add up.
            size = values.nan_to_num(0, 0, 0).abs().mean()
            return values + (values != 0) * size * self._noise.uniform(values) * share
        if saturates(wide) and first.shape == values.shape:
            size = first.abs().nan_to_num_(0, 0)
            size = size if "backward" in wide.name else size.clamp_(min=1).mul_(first != 0)
            return values + size * self._noise.uniform(values) * share
        return values

    def _approximated(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if name in ("tanh", "gelu"):
            return self._noise.moved(self._noise.scaled(values, _FAST_TANH), _TIMES * _FAST_TANH)
        if name in ("sin", "cos", "log", "log2", "log10"):
            return values + self._noise.uniform(values) * (_TIMES * _FAST_ABSOLUTE)
        return values

    def _quotient(self, wide: Call, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """An exact quotient is exact only if a product with the reciprocal gives it too."""
        working = torch.float64 if dtype == torch.float64 else torch.float32
        a, b = (torch.as_tensor(wide.arguments[name], dtype=working) for name in ("self", "other"))
        inexact = self._noise.moved(values, unit_of(working))
        return values.where(a * b.reciprocal() == values, inexact)

    def rounded(self, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        return _each_part(
            lambda own: self._noise.rounded(own, self._stored_as(dtype.to_real())), values
        )
