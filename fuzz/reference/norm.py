"""Normalisation layers. Each views its input so that the statistics are over some of the axes."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.library import rsqrt
from ulpfuzz.arithmetic.steps import centre, in_any_order, sum_to, zero
from ulpfuzz.strategies.dtypes import Shape

Outputs = dict[str, Bounded]
Optional = Bounded | None


@dataclass(frozen=True)
class _Standardised:
    x: Bounded
    mean: Bounded
    var: Bounded
    eps: float
    axes: Shape | None
    """What the statistics are taken over. None if they are given."""
    parameter_shape: Shape
    centred: bool = True

    @cached_property
    def scale(self) -> Bounded:
        return rsqrt(self.var + self.eps)

    @cached_property
    def value(self) -> Bounded:
        return (centre(self.x, self.mean) if self.centred else self.x) * self.scale

    def affine(self, weight: Optional, bias: Optional) -> Bounded:
        output = self.value * weight.reshape(*self.parameter_shape) if weight else self.value
        output = output + bias.reshape(*self.parameter_shape) if bias else output
        terms = self.x.count(self.axes or ())
        return in_any_order(output, self.x, self.mean, self.scale, weight, terms=4 * terms)

    def gradients(self, grad: Bounded, weight: Optional) -> Outputs:
        x, scale, grad = self.x, self.scale, grad.reshape(*self.x.shape)
        inner = grad * weight.reshape(*self.parameter_shape) if weight else grad
        factors, terms = [grad, weight, scale], math.prod(x.shape)
        if self.axes is not None:
            along = self.value * (inner * self.value).mean(self.axes)
            inner = (centre(inner, inner.mean(self.axes)) if self.centred else inner) - along
            factors += [x, x, scale, scale]
        slope = sum_to(grad * self.value, self.parameter_shape)
        return {
            "input": in_any_order(inner * scale, *factors, terms=terms),
            "weight": in_any_order(slope, grad, x, self.mean, scale, terms=terms),
            "bias": sum_to(grad, self.parameter_shape),
        }


def _standardise(x: Bounded, axes: Shape, eps: float, parameter_shape: Shape) -> _Standardised:
    mean = x.mean(axes)
    deviation = centre(x, mean)
    return _Standardised(x, mean, (deviation * deviation).mean(axes), eps, axes, parameter_shape)


def _by_channel(
    input: Bounded, running_mean: Optional, running_var: Optional, axes: Shape | None, eps: float
) -> _Standardised:
    batch, channels, *space = input.shape
    x, shape = input.reshape(batch, channels, math.prod(space)), (1, channels, 1)
    if axes:
        return _standardise(x, axes, eps, shape)
    assert running_mean and running_var
    mean, var = running_mean.reshape(*shape), running_var.reshape(*shape)
    return _Standardised(x, mean, var, eps, None, shape)


def _tracking(
    input: Bounded,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional,
    bias: Optional,
    momentum: float,
    eps: float,
    axes: Shape,
    **mode: bool,
) -> Outputs:
    """The one flag in `mode` says whether the statistics are taken over `axes`, or are given."""
    norm = _by_channel(input, running_mean, running_var, axes if any(mode.values()) else None, eps)
    outputs = {"output": norm.affine(weight, bias)}
    if norm.axes and running_mean and running_var:
        count = norm.x.count(axes)
        for name, old, new in (
            ("running_mean", running_mean, norm.mean),
            ("running_var", running_var, norm.var * count / (count - 1)),
        ):
            # An empty batch leaves the statistics as they were.
            old = old.reshape(*norm.parameter_shape)
            updated = old * (1 - old.lift(momentum)) + new * momentum if count else old
            outputs[name] = updated if 0 in axes else updated.mean((0,))
    return outputs


def _tracking_backward(
    grad: Bounded,
    input: Bounded,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional,
    bias: Optional,
    momentum: float,
    eps: float,
    axes: Shape,
    **mode: bool,
) -> Outputs:
    norm = _by_channel(input, running_mean, running_var, axes if any(mode.values()) else None, eps)
    return norm.gradients(grad, weight)


batch_norm, batch_norm_backward = (partial(f, axes=(0, 2)) for f in (_tracking, _tracking_backward))
instance_norm, instance_norm_backward = (
    partial(f, axes=(2,)) for f in (_tracking, _tracking_backward)
)


def _by_row(
    input: Bounded, centred: bool, normalized_shape: Shape, eps: float, sets: Shape = ()
) -> _Standardised:
    """`sets` are the leading axes of a stack of sets of values, each with its own weights."""
    rows = math.prod(input.shape[len(sets) : -len(normalized_shape)])
    width = math.prod(normalized_shape)
    x, axes, shape = input.reshape(*sets, rows, width), (len(sets) + 1,), (*sets, 1, width)
    if centred:
        return _standardise(x, axes, eps, shape)
    return _Standardised(x, zero(x), (x * x).mean(axes), eps, axes, shape, centred=False)


def layer_norm(input: Bounded, weight: Optional, bias: Optional, **params: Any) -> Bounded:
    return _by_row(input, centred=True, **params).affine(weight, bias)


def layer_norm_backward(
    grad: Bounded, input: Bounded, weight: Optional, bias: Optional, **params: Any
) -> Outputs:
    return _by_row(input, centred=True, **params).gradients(grad, weight)


def rms_norm(input: Bounded, weight: Optional, **params: Any) -> Bounded:
    return _by_row(input, centred=False, **params).affine(weight, None)


def rms_norm_backward(grad: Bounded, input: Bounded, weight: Optional, **params: Any) -> Outputs:
    return _by_row(input, centred=False, **params).gradients(grad, weight)


def _by_group(input: Bounded, groups: int, eps: float) -> _Standardised:
    batch, channels, *space = input.shape
    x = input.reshape(batch, groups, channels // groups, math.prod(space))
    return _standardise(x, (2, 3), eps, (1, groups, channels // groups, 1))


def group_norm(
    input: Bounded, weight: Optional, bias: Optional, num_groups: int, eps: float
) -> Bounded:
    return _by_group(input, num_groups, eps).affine(weight, bias)


def group_norm_backward(
    grad: Bounded, input: Bounded, weight: Optional, bias: Optional, num_groups: int, eps: float
) -> Outputs:
    return _by_group(input, num_groups, eps).gradients(grad, weight)
