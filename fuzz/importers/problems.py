"""The problems that driver lines describe, and the cases that stand for them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Shape
from ulpfuzz.strategies.layouts import channels_last
from ulpfuzz.strategies.ops.conv import conv_windows
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe


class Unrepresentable(Exception):
    """A line that no case stands for, or a case that no line does. The message says why."""


def insist(condition: object, reason: str) -> None:
    if not condition:
        raise Unrepresentable(reason)


@dataclass(frozen=True, kw_only=True)
class _Problem:
    dtype: str
    input: Shape
    channels_last: bool = False
    backward: bool = False

    def _case(
        self, op: str, shapes: Mapping[str, Shape], params: Mapping[str, Any], dtype: str
    ) -> Case:
        """A line holds no values, so each tensor gets fixed normal ones."""
        inputs = {"input": self._tensor(self.input, self.dtype, 0, self.channels_last)}
        for seed, (name, shape) in enumerate(shapes.items(), 1):
            inputs[name] = self._tensor(shape, dtype, seed, False, name == "running_var")
        case = Case(op, inputs, params)
        if not self.backward:
            return case
        output = case.outputs["output"].shape
        return replace(case, grad_output=self._tensor(output, self.dtype, 9, self.channels_last))

    @staticmethod
    def _tensor(shape: Shape, dtype: str, seed: int, last: bool, positive: bool = False) -> Tensor:
        strides = channels_last(shape) if last and len(shape) >= 3 else None
        return Tensor(dtype, shape, Recipe("positive" if positive else "normal", seed), strides)


def _check_layouts(case: Case) -> None:
    for tensor in case.inputs.values():
        plain = tensor.layout in ("contiguous", "channels_last") and not tensor.storage.sparse
        insist(plain, "a driver takes only dense tensors, channels first or last")


@dataclass(frozen=True, kw_only=True)
class Convolution(_Problem):
    filters: int
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int = 1
    bias: bool = False
    output_padding: Shape | None = None
    """Only a transposed convolution has one."""
    weight_channels_last: bool = False

    def case(self) -> Case:
        channels, groups, rank = self.input[1], self.groups, len(self.kernel)
        divides = groups > 0 and channels % groups == self.filters % groups == 0
        insist(divides, f"{groups} groups do not divide {channels} and {self.filters} channels")
        params = {k: getattr(self, k) for k in ("stride", "padding", "dilation", "groups")}
        op, weight = f"conv{rank}d", (self.filters, channels // groups, *self.kernel)
        if self.output_padding is not None:
            insist(rank == 2, f"there is no op for a transposed convolution in {rank}-D yet")
            op, weight = "conv_transpose2d", (channels, self.filters // groups, *self.kernel)
            params["output_padding"] = self.output_padding
        shapes = {"weight": weight} | ({"bias": (self.filters,)} if self.bias else {})
        case = self._case(op, shapes, params, self.dtype)
        if not self.weight_channels_last:
            return case
        return case.with_tensors(
            {"weight": replace(case.inputs["weight"], strides=channels_last(weight))}
        )

    @classmethod
    def of(cls, case: Case) -> "Convolution":
        _check_layouts(case)
        input, weight, params = case.inputs["input"], case.inputs["weight"], case.params
        windows = conv_windows(input.shape, weight.shape, params)
        insist(all(w.before == w.after for w in windows), "a driver pads both sides alike")
        batch = (1,) * (len(weight.shape) - len(input.shape))
        insist(not batch or input.layout == "contiguous", "a driver needs the batch axis")
        return cls(
            dtype=case.dtype,
            input=(*batch, *input.shape),
            channels_last=input.layout == "channels_last",
            weight_channels_last=weight.layout == "channels_last",
            backward=case.grad_output is not None,
            filters=case.outputs["output"].shape[1 - len(batch)],
            kernel=weight.shape[2:],
            stride=params["stride"],
            padding=tuple(window.before for window in windows),
            dilation=params["dilation"],
            groups=params["groups"],
            bias="bias" in case.inputs,
            output_padding=params.get("output_padding"),
        )


@dataclass(frozen=True, kw_only=True)
class BatchNorm(_Problem):
    training: bool
    eps: float
    parameter_dtype: str
    affine: tuple[str, ...] = ("weight", "bias")
    tracked: bool = False
    """Whether training updates running statistics. Inference always reads them."""

    def case(self) -> Case:
        statistics = ("running_mean", "running_var") if self.tracked or not self.training else ()
        shapes = dict.fromkeys((*statistics, *self.affine), self.input[1:2])
        params = {"training": self.training, "eps": self.eps}
        return self._case("batch_norm", shapes, params, self.parameter_dtype)

    @classmethod
    def of(cls, case: Case) -> "BatchNorm":
        _check_layouts(case)
        input, *parameters = case.inputs.values()
        return cls(
            dtype=input.dtype,
            input=input.shape,
            channels_last=input.layout == "channels_last",
            backward=case.grad_output is not None,
            training=case.params["training"],
            eps=case.params["eps"],
            parameter_dtype=(parameters or [input])[-1].dtype,
            affine=tuple(name for name in ("weight", "bias") if name in case.inputs),
            tracked="running_mean" in case.outputs,
        )
