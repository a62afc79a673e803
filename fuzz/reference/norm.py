"""Normalisation layers. Each views its input so that the statistics are over some of the axes."""

import math
from dataclasses import dataclass

from ulpfuzz.oracle.bounded import Bounded
from ulpfuzz.oracle.steps import centre, rsqrt, sum_to
from ulpfuzz.strategies.dtypes import Shape

Outputs = dict[str, Bounded]
Optional = Bounded | None


@dataclass(frozen=True)
class _Standardised:
    value: Bounded
    scale: Bounded
    mean: Bounded
    var: Bounded
    axes: Shape | None
    """What the statistics are taken over. None if they are given."""
    parameter_shape: Shape

    def affine(self, weight: Optional, bias: Optional) -> Bounded:
        output = self.value * weight.reshape(*self.parameter_shape) if weight else self.value
        return output + bias.reshape(*self.parameter_shape) if bias else output

    def gradients(self, grad: Bounded, weight: Optional) -> Outputs:
        grad = grad.reshape(*self.value.shape)
        inner = grad * weight.reshape(*self.parameter_shape) if weight else grad
        if self.axes is not None:
            along = self.value * (inner * self.value).mean(self.axes)
            inner = centre(inner, inner.mean(self.axes)) - along
        return {
            "input": inner * self.scale,
            "weight": sum_to(grad * self.value, self.parameter_shape),
            "bias": sum_to(grad, self.parameter_shape),
        }


def _standardise(x: Bounded, axes: Shape, eps: float, parameter_shape: Shape) -> _Standardised:
    mean = x.mean(axes)
    deviation = centre(x, mean)
    var = (deviation * deviation).mean(axes)
    scale = rsqrt(var + eps)
    return _Standardised(deviation * scale, scale, mean, var, axes, parameter_shape)


def _by_channel(
    input: Bounded, running_mean: Optional, running_var: Optional, training: bool, eps: float
) -> _Standardised:
    batch, channels, *space = input.shape
    x, shape = input.reshape(batch, channels, math.prod(space)), (1, channels, 1)
    if training:
        return _standardise(x, (0, 2), eps, shape)
    assert running_mean and running_var
    mean, var = running_mean.reshape(*shape), running_var.reshape(*shape)
    scale = rsqrt(var + eps)
    return _Standardised(centre(x, mean) * scale, scale, mean, var, None, shape)


def batch_norm(
    input: Bounded,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional,
    bias: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> Outputs:
    norm = _by_channel(input, running_mean, running_var, training, eps)
    outputs = {"output": norm.affine(weight, bias)}
    if training and running_mean and running_var:
        count = norm.value.count((0, 2))
        for name, old, new in (
            ("running_mean", running_mean, norm.mean),
            ("running_var", running_var, norm.var * count / (count - 1)),
        ):
            # An empty batch leaves the statistics as they were.
            old = old.reshape(*new.shape)
            outputs[name] = old * (1 - old.lift(momentum)) + new * momentum if count else old
    return outputs


def batch_norm_backward(
    grad: Bounded,
    input: Bounded,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional,
    bias: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> Outputs:
    return _by_channel(input, running_mean, running_var, training, eps).gradients(grad, weight)


def _by_row(input: Bounded, normalized_shape: Shape, eps: float) -> _Standardised:
    rows, width = math.prod(input.shape[: -len(normalized_shape)]), math.prod(normalized_shape)
    return _standardise(input.reshape(rows, width), (1,), eps, (1, width))


def layer_norm(
    input: Bounded, weight: Optional, bias: Optional, normalized_shape: Shape, eps: float
) -> Bounded:
    return _by_row(input, normalized_shape, eps).affine(weight, bias)


def layer_norm_backward(
    grad: Bounded,
    input: Bounded,
    weight: Optional,
    bias: Optional,
    normalized_shape: Shape,
    eps: float,
) -> Outputs:
    return _by_row(input, normalized_shape, eps).gradients(grad, weight)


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
