"""Drawing chains: the patterns that optimisers fuse, near misses of them, and random ones."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .choices import Choices
from .dtypes import Shape
from .errors import CaseError
from .ops import OPS
from .ops.chain import LONGEST_CHAIN, UNSET, chain_name, op_named
from .ops.spec import Config, Op, draw_broadcast
from .tensor import Tensor

_ACTIVATIONS = "relu relu6 sigmoid tanh gelu silu leaky_relu hardswish hardsigmoid clamp"
_ARITHMETIC = "add sub mul div mul.other div.other sub.other"
_REDUCTIONS = "sum mean amax softmax log_softmax logsumexp"
_PRODUCTS = "matmul matmul matmul.other linear"
_POOLS = "avg_pool2d max_pool2d conv2d"
_ANY = (
    f"{_ACTIVATIONS} {_ARITHMETIC} {_REDUCTIONS} {_PRODUCTS} {_POOLS} transpose pad neg abs exp log"
    " sqrt reciprocal square maximum to layer_norm rms_norm batch_norm"
)
_PATTERNS = (
    ("conv2d conv1d", "batch_norm", _ACTIVATIONS),
    ("conv2d", "add mul", "add mul relu", _ACTIVATIONS),
    ("add", "layer_norm layer_norm rms_norm"),
    ("add", "add", "layer_norm"),
    ("transpose", _PRODUCTS),
    ("transpose", f"transpose {_REDUCTIONS} {_ARITHMETIC} pad", "transpose"),
    ("pad", _POOLS),
    ("matmul linear", _REDUCTIONS),
    ("matmul linear", "add mul div batch_norm transpose", f"{_ACTIVATIONS} softmax"),
    ("mul div", _PRODUCTS, "mul div"),
    (_ACTIVATIONS, "clamp relu hardtanh"),
    ("to", "to add mul"),
)
"""Each is a row of choices, of which the first two or more are drawn."""
_LARGEST = 1 << 14
_TRIES = 8

Follower = Callable[[Choices, Op, Shape, str], Config]
"""Draws the other inputs and the parameters of an op whose input of that name has that shape."""


def _pointwise(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    channel = (*shape[1:2], *(1 for _ in shape[2:]))
    options = (shape, shape[-1:], channel, (), draw_broadcast(draw, shape))
    params = op.draw(draw, "float32").params
    return Config(
        {name: draw.pick(options) for name in op.inputs if name != link},
        params if op.name == "to" or "min" in params or draw.chance(25) else {},
    )


def _reduction(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    keepdim = {"keepdim": draw.chance(50)} if "keepdim" in op.params else {}
    return Config({}, {"dim": draw.axis(len(shape)), **keepdim})


def _product(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    size, batch = draw.pick((2, 1, 3, 8, 17)), draw_broadcast(draw, shape[:-2])
    if "weight" in op.inputs:
        return Config(
            {"weight": (size, *shape[-1:]), **({"bias": (size,)} if draw.chance(50) else {})}
        )
    terms = shape[-1:] if link == "input" else shape[-2:][:1]
    matrix = (*batch, *terms, size) if link == "input" else (*batch, size, *terms)
    return Config({"other" if link == "input" else "input": terms if draw.chance(30) else matrix})


def _norm(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    if "normalized_shape" not in op.params:
        return Config(dict.fromkeys(op.inputs[1:], shape[1:2]))
    normalized = shape[-draw.pick((1, 1, 2)) :]
    return Config(
        dict.fromkeys(op.inputs[1 : draw.integer(1, 3)], normalized),
        {"normalized_shape": normalized, "eps": 1e-5},
    )


def _windowed(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    kernel = draw.integer(1, 3)
    params: dict[str, Any] = {"stride": draw.integer(1, 2), "padding": draw.integer(0, kernel // 2)}
    if "weight" in op.inputs:
        return Config({"weight": (draw.pick((1, 2, 8, 16)), *shape[1:2], kernel, kernel)}, params)
    params |= {
        name: draw.chance(40) for name in ("ceil_mode", "count_include_pad") if name in op.params
    }
    return Config({}, params | {"kernel_size": kernel})


def _moved(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    if "pad" in op.params:
        pad = [draw.integer(0, 2) for _ in range(2 * len(shape[-2:]))]
        return Config({}, {"pad": pad, "value": draw.pick((None, None, None, 1))})
    last = draw.chance(60)
    return Config(
        {},
        {
            "dim0": -1 if last else draw.axis(len(shape)),
            "dim1": -2 if last else draw.axis(len(shape)),
        },
    )


_FOLLOWERS: dict[str, Follower] = {
    **dict.fromkeys(("unary", "binary", "activation"), _pointwise),
    **dict.fromkeys(("pool", "conv"), _windowed),
    "reduce": _reduction,
    "linalg": _product,
    "norm": _norm,
    "shape": _moved,
}


def _output(op: Op, config: Config, dtype: str) -> Shape | None:
    """None if the config is invalid or too large."""
    try:
        inputs = op.read_inputs(
            {k: Tensor(dtype, shape, UNSET) for k, shape in config.shapes.items()}
        )
        signature = op.check(inputs, op.read_params(config.params))
    except CaseError:
        return None
    shape = signature.outputs["output"].shape
    return shape if 0 < math.prod(shape) <= _LARGEST and len(signature.outputs) == 1 else None


def _grown(draw: Choices, rows: list[str], dtype: str) -> tuple[Op, Config] | None:
    windowed = any(OPS[name].family in ("pool", "conv") for name in rows[1].split() if name in OPS)
    shape: Shape | None = tuple(draw.extents(4 if windowed else draw.pick((2, 3, 3, 4))))
    steps: list[tuple[Op, str | None]] = []
    chain, whole = OPS["neg"], Config({})
    for position, row in enumerate(rows):
        name, _, link = draw.pick(row.split()).partition(".")
        op, suffix = OPS[name], f"_{position + 1}" * bool(position)
        link = link or op.inputs[0]
        assert shape is not None
        if not position and op.family == "conv":
            own = op.draw(draw, dtype)
        else:
            own = _FOLLOWERS[op.family](draw, op, shape, link)
            own = own if position else replace(own, shapes={link: shape, **own.shapes})
        steps.append((op, link if position else None))
        chain = op_named(chain_name(steps))
        whole = Config(
            {**whole.shapes, **{key + suffix: value for key, value in own.shapes.items()}},
            {**whole.params, **{key + suffix: value for key, value in own.params.items()}},
        )
        if (shape := _output(chain, whole, dtype)) is None:
            return None
    return chain, whole


def draw_chain(draw: Choices, dtype: str) -> tuple[Op, Config]:
    """A chain of two or more ops, and a config for it."""
    for _ in range(_TRIES):
        rows = list(draw.pick(_PATTERNS))
        rows = rows[: draw.integer(2, len(rows))]
        sort = draw.weighted({"pattern": 60, "near miss": 20, "random": 20})
        if sort == "near miss":  # One op is replaced, or one is put between.
            position = draw.integer(1, len(rows) - 1)
            rows[position : position + draw.integer(0, 1)] = [_ANY]
        elif sort == "random":
            rows = [_ANY] * draw.integer(2, LONGEST_CHAIN)
        if found := _grown(draw, rows[:LONGEST_CHAIN], dtype):
            return found
    return op_named("neg+abs"), Config({"input": (2,)})
