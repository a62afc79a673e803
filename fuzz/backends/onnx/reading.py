"""An ONNX node, with the values of its inputs, as a case."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.tensor import Tensor

from ..base import unless

_MOVES = (
    "Cast CastLike Concat Constant ConstantOfShape DepthToSpace Dropout Expand Flatten Gather"
    " GatherElements GatherND Identity Pad Range Reshape ScatterND Shape Size Slice SpaceToDepth"
    " Split Squeeze Tile Transpose Trilu Unsqueeze Where"
)
MOVES = frozenset(_MOVES.split())
"""The operators that compute nothing."""


@dataclass(frozen=True)
class Seen:
    operator: str
    inputs: Sequence[Array | None]
    attributes: Mapping[str, Any]
    opset: int

    @property
    def x(self) -> Array:
        assert self.inputs[0] is not None
        return self.inputs[0]

    def value(self, name: str, position: int | None = None, default: Any = None) -> Any:
        """An attribute, or the input that later opsets have in its place."""
        given = [*self.inputs, *[None] * 8][position] if position else None
        return given.tolist() if given is not None else self.attributes.get(name, default)


def _case(op: str, arrays: Sequence[Array | None], **params: Any) -> Case:
    named = zip(OPS[op].inputs, arrays, strict=False)
    return Case(op, {k: Tensor.of(values) for k, values in named if values is not None}, params)


def _plain(op: str, node: Seen, **params: tuple[str, float]) -> Case:
    return _case(
        op,
        node.inputs,
        **{key: node.value(name, None, default) for key, (name, default) in params.items()},
    )


def _power(node: Seen) -> Case:
    return _case("pow", [node.x, np.asarray(node.inputs[1], node.x.dtype)])


def _sides(node: Seen, kernel: Sequence[int]) -> list[tuple[int, int]]:
    rank, mode = len(kernel), node.value("auto_pad", None, "NOTSET")
    pads = node.value("pads", None, [0] * 2 * rank)
    if not mode.startswith("SAME"):
        return list(zip(pads[:rank], pads[rank:], strict=True))
    steps = (node.value(name, None, [1] * rank) for name in ("strides", "dilations"))
    axes = zip(node.x.shape[2:], kernel, *steps, strict=True)
    totals = [max((math.ceil(n / s) - 1) * s + d * (k - 1) + 1 - n, 0) for n, k, s, d in axes]
    return [(t // 2, t - t // 2)[:: 1 if mode == "SAME_UPPER" else -1] for t in totals]  # type: ignore[misc]


def _geometry(
    node: Seen, kernel: Sequence[int], fill: float | None
) -> tuple[Array, dict[str, Any]]:
    """Uneven padding is put into the input, where a value can stand for it."""
    x, sides = node.x, _sides(node, kernel)
    if any(before != after for before, after in sides):
        unless(fill is not None, "its padding is uneven")
        x, sides = (
            np.pad(x, [(0, 0), (0, 0), *sides], constant_values=fill or 0),
            [(0, 0)] * len(sides),
        )
    params = {"stride": node.value("strides", None, 1), "padding": [before for before, _ in sides]}
    dilation = node.value("dilations", None, [1])
    return x, params | ({"dilation": dilation} if max(dilation) > 1 else {})


def _convolution(node: Seen) -> Case:
    kernel, transposed = np.shape(node.inputs[1])[2:], node.operator == "ConvTranspose"  # type: ignore[arg-type]
    implied = "output_shape" in node.attributes or node.value("auto_pad", None, "").startswith(
        "SAME"
    )
    unless(not (transposed and implied), "its padding is implied")
    x, params = _geometry(node, kernel, None if transposed else 0)
    params |= {"output_padding": node.value("output_padding", None, 0)} if transposed else {}
    op = f"conv{'_transpose' * transposed}{len(kernel)}d"
    return _case(op, [x, *node.inputs[1:]], groups=node.value("group", None, 1), **params)


def _pool(kind: str, node: Seen) -> Case:
    kernel, counted = node.value("kernel_shape"), bool(node.value("count_include_pad"))
    lowest = float(node.x.min(initial=0))
    x, params = _geometry(node, kernel, lowest if kind == "max" else 0 if counted else None)
    params |= {"count_include_pad": counted} if kind == "avg" else {}
    return _case(
        f"{kind}_pool{len(kernel)}d",
        [x],
        kernel_size=kernel,
        ceil_mode=bool(node.value("ceil_mode")),
        **params,
    )


def _global_pool(kind: str, node: Seen) -> Case:
    return _case(f"adaptive_{kind}_pool{node.x.ndim - 2}d", [node.x], output_size=1)


def _gemm(node: Seen) -> Case:
    a, b, c = [*node.inputs, None][:3]
    assert a is not None and b is not None
    scales = {name: node.value(name, None, 1.0) for name in ("alpha", "beta")}
    a, b = a.T if node.value("transA") else a, b.T if node.value("transB") else b
    if (
        node.value("transB")
        and set(scales.values()) == {1}
        and (c is None or c.shape == b.shape[1:])
    ):
        return _case("linear", [a, b.T, c])
    return _case("addmm", [np.zeros((), a.dtype) if c is None else c, a, b], **scales)


def _reduction(op: str, node: Seen, **params: Any) -> Case:
    axes = node.value("axes", 1)
    unless(axes or not node.value("noop_with_empty_axes"), "it reduces nothing")
    return _case(
        op,
        [node.x],
        dim=axes or list(range(node.x.ndim)),
        keepdim=bool(node.value("keepdims", None, 1)),
        **params,
    )


def _softmax(op: str, node: Seen) -> Case:
    if node.opset >= 13:
        return _case(op, [node.x], dim=node.value("axis", None, -1))
    return _case(op, [node.x.reshape(*node.x.shape[: node.value("axis", None, 1)], -1)], dim=-1)


def _eps(node: Seen) -> float:
    return float(node.value("epsilon", None, 1e-5))


def _batch_norm(node: Seen) -> Case:
    x, weight, bias, mean, var = node.inputs
    return _case(
        "batch_norm",
        [x, mean, var, weight, bias],
        eps=_eps(node),
        training=bool(node.value("training_mode")),
    )


def _row_norm(op: str, node: Seen) -> Case:
    return _case(
        op,
        node.inputs,
        normalized_shape=node.x.shape[node.value("axis", None, -1) :],
        eps=_eps(node),
    )


def _hard_sigmoid(node: Seen) -> Case:
    usual = node.value("alpha") == float(np.float32(1 / 6)) and node.value("beta", None, 0.5) == 0.5
    unless(usual, "its slope is not 1/6")
    return _case("hardsigmoid", node.inputs)


def _resize(node: Seen) -> Case:
    mode, rank = node.value("mode", None, "nearest"), node.x.ndim - 2
    grid = node.value("coordinate_transformation_mode", None, "half_pixel")
    sizes, scales = node.value("sizes", 3), node.value("scales", 2)
    unless(
        node.opset >= 11 and "axes" not in node.attributes and 1 <= rank <= 3,
        "it is not over the spatial axes",
    )
    params = {"size": sizes[2:]} if sizes else {"scale_factor": scales[2:]}
    if mode == "nearest":
        unless(
            grid == "asymmetric" and node.value("nearest_mode") == "floor", "it rounds otherwise"
        )
        return _case("interpolate", [node.x], **params)
    unless(grid in ("half_pixel", "pytorch_half_pixel", "align_corners"), f"its grid is {grid}")
    smooth = "bicubic" if mode == "cubic" else ("linear", "bilinear", "trilinear")[rank - 1]
    return _case(
        "interpolate",
        [node.x],
        mode=smooth,
        align_corners=grid == "align_corners",
        antialias=bool(node.value("antialias")),
        **params,
    )


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Erf Exp Floor HardSwish Log MatMul"
    " Mish Mul Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub"
    " Tan Tanh"
)
_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "LogSumExp": "logsumexp"}
READERS: dict[str, Callable[[Seen], Case]] = {
    **{name: partial(_plain, name.lower()) for name in _SAME_NAME.split()},
    **{f"Reduce{name}": partial(_reduction, op) for name, op in _REDUCTIONS.items()},
    **{f"ReduceL{order}": partial(_reduction, "vector_norm", ord=order) for order in (1, 2)},
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    "Max": partial(_plain, "maximum"),
    "Min": partial(_plain, "minimum"),
    "Sum": partial(_plain, "add"),
    "Pow": _power,
    "LeakyRelu": partial(_plain, "leaky_relu", negative_slope=("alpha", 0.01)),
    "Elu": partial(_plain, "elu", alpha=("alpha", 1.0)),
    "Celu": partial(_plain, "celu", alpha=("alpha", 1.0)),
    "Gelu": lambda n: _case("gelu", n.inputs, approximate=n.value("approximate", None, "none")),
    "PRelu": lambda n: _case("prelu", [n.x, np.ravel(n.inputs[1])]),  # type: ignore[arg-type]
    "Clip": lambda n: _case("clamp", [n.x], min=n.value("min", 1), max=n.value("max", 2)),
    "HardSigmoid": _hard_sigmoid,
    "Einsum": lambda n: _case("einsum", n.inputs, equation=n.value("equation")),
    "Gemm": _gemm,
    "MaxPool": partial(_pool, "max"),
    "AveragePool": partial(_pool, "avg"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "GlobalAveragePool": partial(_global_pool, "avg"),
    "Softmax": partial(_softmax, "softmax"),
    "LogSoftmax": partial(_softmax, "log_softmax"),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": partial(_row_norm, "layer_norm"),
    "RMSNormalization": partial(_row_norm, "rms_norm"),
    "InstanceNormalization": lambda n: _case(
        "instance_norm", [n.x, None, None, *n.inputs[1:]], eps=_eps(n)
    ),
    "GroupNormalization": lambda n: _case(
        "group_norm", n.inputs, num_groups=n.value("num_groups"), eps=_eps(n)
    ),
    "Resize": _resize,
}


def case_of(node: Seen) -> Case:
    """Raises `Unsupported` or `CaseError`."""
    unless(node.operator in READERS, "ulpfuzz has no such op")
    unless(
        node.operator not in ("Max", "Min", "Sum", "Einsum") or len(node.inputs) <= 2,
        "it has over two operands",
    )
    return READERS[node.operator](node)
