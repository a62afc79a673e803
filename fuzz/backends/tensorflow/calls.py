"""How TensorFlow spells each op that it has a kernel for. Its images have their channels last."""

from collections.abc import Callable
from functools import partial

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.ops.conv import conv_windows
from ulpfuzz.strategies.ops.shape import margins

from ..base import filled, literal, unless

_UNARY = (
    "abs sign square sqrt rsqrt exp expm1 log log1p reciprocal sin cos tan asin acos atan sinh cosh"
    " tanh asinh acosh atanh erf erfc erfinv lgamma floor ceil round sigmoid"
)
_SPELT = {
    **{op: f"tf.math.{op}(input)" for op in _UNARY.split()},
    **{op: f"tf.nn.{op}(input)" for op in ("relu", "relu6", "selu", "silu", "softsign")},
    **{op: f"tf.math.{op}(input, other)" for op in ("maximum", "minimum", "atan2", "xlogy")},
    **{op: f"tf.matmul(input, {other})" for op, other in (("mm", "mat2"), ("bmm", "mat2"))},
    "neg": "-input",
    "logsigmoid": "tf.math.log_sigmoid(input)",
    "leaky_relu": "tf.nn.leaky_relu(input, {negative_slope})",
    "mul": "input * other",
    "floor_divide": "input // other",
    "remainder": "input % other",
    "fmod": "tf.raw_ops.TruncateMod(x=input, y=other)",
    "pow": "input ** exponent",
    "to": "tf.cast(input, {dtype})",
    "mv": "tf.linalg.matvec(input, vec)",
    "dot": "tf.tensordot(input, tensor, 1)",
    "index_select": "tf.gather(input, index, axis={dim})",
}
_AT_DEFAULTS = {
    "add": "input + other",
    "sub": "input - other",
    "div": "input / other",
    "elu": "tf.nn.elu(input)",
    "gelu": "tf.nn.gelu(input)",
    "embedding": "tf.nn.embedding_lookup(weight, input)",
}
_REDUCTIONS = {
    "amax": "max",
    "amin": "min",
    **{op: op for op in ("sum", "mean", "prod", "logsumexp")},
}
_ALONG = {"softmax": "nn", "log_softmax": "nn", "cumsum": "math", "cumprod": "math"}
_RESIZES = {"bilinear": "bilinear", "bicubic": "bicubic", "nearest-exact": "nearest"}


def _at_defaults(template: str, case: Case) -> str:
    unless(not case.changed_params, "TensorFlow has no such parameter")
    return template


def _leaky(case: Case) -> str:
    unless(case.dtype != "float64", "it holds its slope in float32")
    return filled(_SPELT[case.op], case)


def _reduce(case: Case) -> str:
    axes = case.params["dim"] if case.inputs["input"].shape else None
    return f"tf.reduce_{_REDUCTIONS[case.op]}(input, {literal(axes)}, {case.params['keepdim']})"


def _along(case: Case) -> str:
    unless(case.inputs["input"].shape, "it needs an axis")
    return f"tf.{_ALONG[case.op]}.{case.op}(input, {case.params['dim']})"


def _matmul(case: Case) -> str:
    unless(all(len(tensor.shape) > 1 for tensor in case.inputs.values()), "it takes no vectors")
    return "tf.matmul(input, other)"


def _channels_last(rank: int, template: str) -> str:
    """`template` has braces where the input goes."""
    inner = template.format(f"tf.transpose(input, {[0, *range(2, rank + 2), 1]})")
    return f"tf.transpose({inner}, {[0, rank + 1, *range(1, rank + 1)]})"


def _convolution(case: Case) -> str:
    shape, weight, params = case.inputs["input"].shape, case.inputs["weight"].shape, case.params
    rank, stride, dilation = len(weight) - 2, list(params["stride"]), list(params["dilation"])
    unless(len(shape) == len(weight) and shape[0], "it needs a batch")
    unless(DTYPES[case.dtype].floating, "it has no integer convolution")
    biased = "bias" in case.inputs and DTYPES[case.dtype].narrow
    unless(not biased, "its bias is a second op, which would round to 16 bits again")
    unless(max(stride) == 1 or max(dilation) == 1, "it takes a stride or a dilation, not both")
    sides = [[0, 0], *([w.before, w.after] for w in conv_windows(shape, weight, params)), [0, 0]]
    padded, filters = (
        f"tf.pad({{}}, {sides})",
        f"tf.transpose(weight, {[*range(2, rank + 2), 1, 0]})",
    )
    if rank == 2 and weight[1] == 1 < params["groups"] and stride[0] == stride[1]:
        filters = f"tf.reshape({filters}, {[*weight[2:], params['groups'], -1]})"
        function, stride = "depthwise_conv2d", [1, *stride, 1]
    else:
        unless(params["groups"] == 1, "on a CPU it has only depthwise groups")
        function = "convolution"
    result = f'tf.nn.{function}({padded}, {filters}, {stride}, "VALID", dilations={dilation})'
    return _channels_last(
        rank, f"tf.nn.bias_add({result}, bias)" if "bias" in case.inputs else result
    )


def _pool(case: Case) -> str:
    params, rank = case.arguments, len(case.params["kernel_size"])
    plain = case.changed_params.keys() <= {"kernel_size", "stride", "count_include_pad"}
    unless(plain and len(case.inputs["input"].shape) == rank + 2, "it has only plain pooling")
    return _channels_last(
        rank,
        f'tf.nn.{case.op}({{}}, {list(params["kernel_size"])}, {list(params["stride"])}, "VALID")',
    )


def _resize(case: Case) -> str:
    params, size = case.params, list(case.outputs["output"].shape[2:])
    unless(
        params["mode"] in _RESIZES and params["size"] and len(size) == 2,
        "it resizes images by size",
    )
    unless(case.dtype == "float32" and not params["align_corners"], "only float32, at half pixels")
    unless(params["mode"] != "bicubic" or params["antialias"], "its cubic is the antialiased one's")
    method = _RESIZES[params["mode"]]
    return _channels_last(
        2,
        f"tf.image.resize({{}}, {size}, {method!r}, antialias={params['antialias']})",
    )


def _pad(case: Case) -> str:
    params = case.arguments
    unless(params["mode"] in ("constant", "reflect") and min(params["pad"]) >= 0, "no such padding")
    sides = margins(params["pad"], len(case.inputs["input"].shape))
    return f"tf.pad(input, {sides}, {params['mode']!r}, {literal(params['value'])})"


def _logit_entropy(case: Case) -> str:
    unless(len(case.inputs) == 2 and case.params["reduction"] == "none", "only the plain losses")
    return "tf.nn.sigmoid_cross_entropy_with_logits(target, input)"


def _einsum(case: Case) -> str:
    return f"tf.einsum({case.params['equation']!r}, {', '.join(case.inputs)})"


WRITERS: dict[str, Callable[[Case], str]] = {
    **{op: partial(filled, template) for op, template in _SPELT.items()},
    **{op: partial(_at_defaults, template) for op, template in _AT_DEFAULTS.items()},
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(_ALONG, _along),
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"{kind}_pool{rank}d": _pool for kind in ("avg", "max") for rank in (1, 2, 3)},
    "leaky_relu": _leaky,
    "matmul": _matmul,
    "einsum": _einsum,
    "interpolate": _resize,
    "pad": _pad,
    "binary_cross_entropy_with_logits": _logit_entropy,
}
