"""ATen ops spelt as others, where PyTorch's own decomposition would lose what we know of them.

Each takes the op's arguments by name, and runs under the tracer. `NotImplemented` passes.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

Tensor = torch.Tensor


def _power(self: Any, exponent: Any) -> Any:
    """The slope of a general power has a logarithm, and no value at 0."""
    if isinstance(exponent, Tensor) or not self.is_floating_point():
        return NotImplemented
    if exponent in (2, 3, 4):
        return self * (self if exponent == 2 else self ** (exponent - 1))
    roots = {1: Tensor.clone, 0.5: Tensor.sqrt, -0.5: Tensor.rsqrt, -1: Tensor.reciprocal}
    return roots[exponent](self) if exponent in roots else NotImplemented


def _promoted(operand: Any, beside: Any) -> Any:
    """PyTorch converts both operands first. A step in the narrower dtype might overflow."""
    is_tensor = isinstance(operand, Tensor)
    return operand.to(torch.result_type(operand, beside)) if is_tensor else operand


def _scaled(sign: int, self: Any, other: Any, alpha: float) -> Any:
    """PyTorch rounds the product, and `alpha` too."""
    return NotImplemented if alpha == 1 else self + _promoted(other, self) * (sign * alpha)


def _subtracted(self: Tensor, other: Any, alpha: float) -> Any:
    self = _promoted(self, other)
    return -(self if alpha == 1 else self * alpha) + other


def _clamp(self: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for bound, pick in ((min, torch.maximum), (max, torch.minimum)):
        if bound is not None:
            dtype = torch.result_type(self, bound)
            limit = bound if isinstance(bound, Tensor) else self.new_full((), bound, dtype=dtype)
            self = pick(self, limit)
    return self


def _extreme(side: str, self: Tensor, dim: int | None = None, **options: Any) -> Any:
    if "other" in options:
        return getattr(torch, f"{side}imum")(self, options["other"])
    if dim is None:
        return getattr(self, f"a{side}")()
    return tuple(getattr(self, name + side)(dim, **options) for name in ("a", "arg"))


def _with_mean(name: str, self: Tensor, dim: Any = None, keepdim: bool = False, **how: Any) -> Any:
    return getattr(torch, name)(self, dim, keepdim=keepdim, **how), self.mean(dim, keepdim)


def _scatter(self: Tensor, dim: int, index: Tensor, **source: Any) -> Any:
    if list(source) != ["value"]:
        return NotImplemented
    return self.scatter(dim, index, self.new_full(index.shape, source["value"]))


def _attention(scale: Any, enable_gqa: bool, **arguments: Any) -> Any:
    """A learned bias has a gradient, which our own op for attention lacks."""
    query, key, value, bias, dropout, causal = arguments.values()
    if bias is None or not bias.is_floating_point() or dropout or causal:
        return NotImplemented
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query.float() @ key.float().mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    return (scores + bias).softmax(-1).to(value.dtype) @ value


def _scaled_mm(self: Tensor, mat2: Tensor, bias: Any, out_dtype: Any, **options: Any) -> Any:
    if options["scale_result"] is not None or options["scale_a"].dtype != torch.float32:
        return NotImplemented
    product = (self.float() * options["scale_a"]) @ (mat2.float() * options["scale_b"])
    return (product if bias is None else product + bias).to(out_dtype or self.dtype)


def _weight_only(self: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    return (self.float() @ mat2.float().T * scales).to(self.dtype)


def _fake_quantize(
    self: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int, axis: Any = None
) -> Any:
    """Its gradient passes straight through, wherever nothing is clamped."""
    if axis is not None:
        shape = (-1, *[1] * (self.ndim - 1 - axis % self.ndim))
        scale, zero_point = scale.view(shape), zero_point.view(shape)
    held = self.detach()
    steps = (held.float() / scale).round() + zero_point
    kept = steps.clamp(quant_min, quant_max)
    passing = torch.where((steps >= quant_min) & (steps <= quant_max), self, held)
    return ((kept - zero_point) * scale).to(self.dtype) + (passing - held)


def _lstm(**arguments: Any) -> Any:
    """PyTorch's decomposition leaves an axis too many in the last states."""
    if "input" not in arguments:  # That of packed sequences does not.
        return NotImplemented
    output, *states = torch.ops.aten.lstm.input.decompose(*arguments.values())
    return output, *map(Tensor.reshape_as, states, arguments["hx"])


def _logical(spelling: Callable[..., Tensor], bitwise: bool, **operands: Any) -> Any:
    values = [torch.as_tensor(operand) for operand in operands.values()]
    if bitwise and any(value.dtype != torch.bool for value in values):
        return NotImplemented
    return spelling(*(value.bool() for value in values))


_LOGIC: dict[str, Callable[..., Tensor]] = {
    "not": lambda a: torch.where(a, False, True),
    "and": lambda a, b: torch.where(a, b, False),
    "or": lambda a, b: torch.where(a, True, b),
    "xor": torch.ne,
}

BEFORE: dict[str, Callable[..., Any]] = {
    "add": partial(_scaled, 1),
    "sub": partial(_scaled, -1),
    "pow": _power,
    "scatter": _scatter,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    **dict.fromkeys(("clamp_min", "clamp_max"), _clamp),
    "rsub": _subtracted,
    "masked_fill": lambda self, mask, value: torch.where(
        mask, self.new_empty(()).fill_(value), self
    ),
    "var_mean": partial(_with_mean, "var"),
    "std_mean": partial(_with_mean, "std"),
    "_int_mm": lambda self, mat2: self.int() @ mat2.int(),
    "_scaled_mm": _scaled_mm,
    "_weight_int8pack_mm": _weight_only,
    **{f"fake_quantize_per_{each}_affine": _fake_quantize for each in ("tensor", "channel")},
    "lstm": _lstm,
    "isinf": lambda self: self.abs() == torch.inf,
    "isfinite": lambda self: self.abs() < torch.inf,
    **{f"logical_{name}": partial(_logical, how, False) for name, how in _LOGIC.items()},
    **{f"bitwise_{name}": partial(_logical, how, True) for name, how in _LOGIC.items()},
}
"""Tried before our own op of that name."""
AFTER: dict[str, Callable[..., Any]] = {"clamp": _clamp, "scaled_dot_product_attention": _attention}
"""Tried where our own op does not take the arguments."""
