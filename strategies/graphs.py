"""Drawing graphs: the patterns that optimisers fuse, near misses of them, and random ones."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from .choices import Choices
from .dtypes import Shape
from .errors import CaseError
from .graph import Graph, Node, output_name, suffix, value_name
from .ops.chain import LONGEST_CHAIN, named
from .ops.graph import NODE_OPS, UNSET, resolved
from .ops.spec import Config, Op, draw_broadcast, with_size
from .ops.structure import COMPARISONS, STEP_FUNCTIONS
from .tensor import Tensor

_ACTIVATIONS = "relu relu6 sigmoid tanh gelu silu leaky_relu hardswish hardsigmoid clamp"
_ARITHMETIC = "add sub mul div mul.other div.other sub.other"
_REDUCTIONS = "sum mean amax amin softmax log_softmax logsumexp"
_PRODUCTS = "matmul matmul matmul.other linear"
_POOLS = "avg_pool2d max_pool2d conv2d"
_FUNCTIONS = "neg abs exp log sqrt rsqrt reciprocal square sin cos maximum atan2"
_STEPS = " ".join(STEP_FUNCTIONS)
_VIEWS = "transpose permute reshape narrow"
_SELECTIONS = "cat update where.input where.other masked_fill"
_ANY = (
    f"{_ACTIVATIONS} {_ARITHMETIC} {_REDUCTIONS} {_PRODUCTS} {_POOLS} {_FUNCTIONS} {_VIEWS}"
    f" {_STEPS} {_SELECTIONS} pad to layer_norm rms_norm batch_norm"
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
    (f"{_FUNCTIONS} {_ACTIVATIONS}", _STEPS, _ARITHMETIC),
    (f"{_ARITHMETIC} {_FUNCTIONS} {_ACTIVATIONS}", _REDUCTIONS, _ARITHMETIC),
    (_VIEWS, _SELECTIONS, f"{_VIEWS} {_ARITHMETIC}", _SELECTIONS),
)
"""Each is a row of choices, of which the first two or more are drawn."""
_ATTENTION = ("permute permute transpose", "matmul.other", "mul div", "softmax", "matmul")
_SCALARS = (0.5, 2, 0.125, -1, 3, 0, 1, 1)
_PADS = (0, 1, 2, 0, 1, 2, 10)
_FIRST = " ".join(
    name
    for name, op in NODE_OPS.items()
    if op.family not in ("structure", "quantised") and not (op.domains or op.indexes)
)
"""Any op that takes all values can start a graph. Its own strategy then gives the shapes."""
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
        pad = [draw.pick(_PADS) for _ in range(2 * len(shape[-2:]))]
        return Config({}, {"pad": pad, "value": draw.pick((None, None, None, 1))})
    last = draw.chance(60)
    return Config(
        {},
        {
            "dim0": -1 if last else draw.axis(len(shape)),
            "dim1": -2 if last else draw.axis(len(shape)),
        },
    )


def _viewed(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    axis = draw.integer(0, max(len(shape) - 1, 0))
    if "dims" in op.params:
        kept = int(len(shape) > 2 and draw.chance(70))
        order = [kept + moved for moved in draw.permutation(len(shape) - kept)]
        return Config({}, {"dims": [*range(kept), *order]})
    if "shape" in op.params:
        return Config(
            {}, {"shape": (*shape[:axis], math.prod(shape[axis : axis + 2]), *shape[axis + 2 :])}
        )
    if not shape:
        return Config({})
    length = draw.integer(1, shape[axis])
    others = {name: with_size(shape, axis, length) for name in op.inputs if name != link}
    params = {"dim": axis, "start": draw.integer(0, shape[axis] - length), "length": length}
    return Config(others, {key: value for key, value in params.items() if key in op.params})


def _structure(draw: Choices, op: Op, shape: Shape, link: str) -> Config:
    if not (masks := [name for name in op.inputs if name in ("mask", "condition")]):
        return _viewed(draw, op, shape, link)
    others = {k: draw.pick((shape, draw_broadcast(draw, shape))) for k in op.inputs if k != link}
    fill = {"value": draw.pick((0, -math.inf, -1e4, 1))} if "value" in op.params else {}
    return Config(others, fill, dict.fromkeys(masks, "bool"))


_FOLLOWERS: dict[str, Follower] = {
    **dict.fromkeys(("unary", "binary", "activation"), _pointwise),
    **dict.fromkeys(("pool", "conv"), _windowed),
    "reduce": _reduction,
    "linalg": _product,
    "norm": _norm,
    "shape": _moved,
    "structure": _structure,
}


class Drawn(NamedTuple):
    name: str
    graph: Graph | None
    """None for a chain, which its name describes."""
    config: Config


class _Growing:
    """A graph, one node after another. Raises `CaseError` where a node does not fit."""

    def __init__(self, draw: Choices, dtype: str, shape: Shape, reuse: int) -> None:
        """`reuse` is the percentage of operands that are values which the graph already has."""
        self._draw, self._dtype, self._reuse = draw, dtype, reuse
        self.nodes: list[Node] = []
        self._inputs: dict[str, Tensor] = {}
        self._constants: dict[str, Tensor] = {}
        self._values: dict[str, Tensor] = {}
        self._params: dict[str, Any] = {}
        self._last, self.shape = "", shape

    def _new(self, name: str, dtype: str, shape: Shape) -> str:
        name += suffix(len(self.nodes) + 1)
        self._inputs[name] = self._values[name] = Tensor(dtype, shape, UNSET)
        return name

    def constant(self, value: float) -> str:
        name = f"constant_{len(self._constants) + 1}"
        self._constants[name] = self._values[name] = Tensor.of(value, self._dtype)
        return name

    def _mask(self) -> str:
        """Of the last value against a number, or against an earlier value."""
        last, draw = self._last, self._draw
        other = self._earlier(self.shape, but=last) or self.constant(draw.pick((0, 0, *_SCALARS)))
        self._append(NODE_OPS[draw.pick(COMPARISONS)], {"input": last, "other": other}, {})
        mask, self._last = self._last, last
        return mask

    def _earlier(self, shape: Shape, but: str = "") -> str | None:
        alike = [k for k, t in self._values.items() if (t.shape, t.dtype) == (shape, self._dtype)]
        alike = [name for name in alike if name != but]
        return self._draw.pick(alike) if alike and self._draw.chance(self._reuse) else None

    def _operand(self, op: Op, name: str, dtype: str, shape: Shape) -> str:
        free = dtype == self._dtype and name not in (*op.optional, *op.non_negative)
        if free and (earlier := self._earlier(shape)):
            return earlier
        if free and self._inputs and not shape and self._draw.chance(self._reuse):
            return self.constant(self._draw.pick(_SCALARS))
        return self._new(name, dtype, shape)

    def _append(self, op: Op, sources: dict[str, str], params: dict[str, Any]) -> None:
        number = len(self.nodes) + 1
        self._params |= {k + suffix(number): v for k, v in op.read_params(params).items()}
        self.nodes.append(Node(op.name, {k: sources[k] for k in op.inputs if k in sources}))
        step = resolved(number, self.nodes[-1], self._values, self._params)
        self._last, self.shape = step.name, step.output.shape
        if not 0 < math.prod(self.shape) <= _LARGEST or len(step.signature.outputs) > 1:
            raise CaseError("op", "its output is too large, or not the only one")
        if number > LONGEST_CHAIN or step.output.dtype.startswith("int"):
            raise CaseError("op", "it is one too many, or gives integers")

    def add(self, text: str, config: Config | None = None, **given: str) -> None:
        """`text` is an op, perhaps with the input that the last value feeds after a dot."""
        name, _, link = text.partition(".")
        op, draw = NODE_OPS[name], self._draw
        link = link or op.inputs[0]
        if not self.nodes and (op.family == "conv" or not self.shape) and not config:
            config = op.draw(draw, self._dtype)
        config = config or _FOLLOWERS[op.family](draw, op, self.shape, link)
        shapes = config.shapes if self.nodes else {link: self.shape, **config.shapes}
        for mask in config.dtypes if self.nodes and draw.chance(50) else ():
            given[mask] = self._mask()
        sources = ({link: self._last} if self.nodes else {}) | given
        for key, shape in shapes.items():
            dtype = config.dtypes.get(key, self._dtype)
            sources[key] = sources.get(key) or self._operand(op, key, dtype, shape)
        self._append(op, sources, dict(config.params))

    def branch(self, source: str = "") -> str:
        """Short steps from that value or from a new input. An optimiser can remove many of them."""
        draw = self._draw
        self._last = source or self._new("input", self._dtype, self.shape)
        for _ in range(draw.pick((1, 1, 1, 2))):
            sort = draw.weighted({"cast": 2, "number": 5, "function": 3})
            row = {"cast": "to", "number": _ARITHMETIC}.get(sort, f"{_ACTIVATIONS} neg abs exp")
            name, _, link = draw.pick(row.split()).partition(".")
            op = NODE_OPS[name]
            sources = {link or "input": self._last}
            for other in (key for key in op.inputs if sort == "number" and key not in sources):
                sources[other] = self.constant(draw.pick(_SCALARS))
            params = {"dtype": self._dtype} if sort == "cast" else {}
            self._append(op, sources, params | ({"min": 0} if name == "clamp" else {}))
        return self._last

    def finished(self) -> Drawn:
        floats = [value_name(n) for n in range(1, len(self.nodes))]
        floats = [name for name in floats if self._values[name].dtype != "bool"]
        further = [self._draw.pick(floats)] if self._draw.chance(self._reuse // 2) else []
        for node in (node for node in self.nodes[1:] if node.op in STEP_FUNCTIONS):
            further = [node.inputs["input"]]  # The two outputs must not contradict each other.
        outputs = {output_name(n): name for n, name in enumerate([self._last, *further], 1)}
        graph = Graph(tuple(self._inputs), tuple(self.nodes), outputs, self._constants)
        config = Config(
            {name: tensor.shape for name, tensor in self._inputs.items()},
            self._params,
            {name: own.dtype for name, own in self._inputs.items() if own.dtype != self._dtype},
        )
        return Drawn(*named(graph), config)


def _from_rows(draw: Choices, rows: list[str], dtype: str, reuse: int) -> Drawn:
    second = (NODE_OPS[name.partition(".")[0]].family for name in rows[1].split())
    rank = 4 if {"pool", "conv"} & set(second) else draw.pick((2, 3, 3, 4))
    growing = _Growing(draw, dtype, tuple(draw.extents(rank)), reuse)
    for row in rows:
        growing.add(draw.pick(row.split()))
    return growing.finished()


def _attention(draw: Choices, dtype: str) -> Drawn:
    """As people spell it out. Equal sizes let an optimiser mistake one axis for another."""
    side = draw.pick((2, 3, 4, 8))
    shape = (draw.integer(1, 2), side, side, side) if draw.chance(60) else draw.extents(4)
    growing = _Growing(draw, dtype, tuple(shape), reuse=0)
    view, scores, scale, weights, product = (draw.pick(row.split()) for row in _ATTENTION)
    growing.add(view)
    *batch, width, keys = growing.shape
    growing.add(scores, Config({"input": (*batch, keys, width)}))
    growing.add(scale, Config({}), other=growing.constant(draw.pick(_SCALARS)))
    if draw.chance(30):
        growing.add(draw.pick(("add", "masked_fill")))
    growing.add(weights, Config({}, {"dim": draw.pick((-1, -1, -1, -2))}))
    growing.add(product, Config({"other": (*batch, keys, width)}))
    return growing.finished()


def _shift(draw: Choices, dtype: str) -> Drawn:
    """A slice of the input, perhaps changed, is written over another that may overlap it."""
    shape = tuple(size + 1 for size in draw.extents(draw.pick((1, 2, 2, 3))))
    growing, dim = _Growing(draw, dtype, shape, reuse=0), draw.integer(0, len(shape) - 1)
    length = max(shape[dim] - draw.pick((1, 1, 2)), 1)
    first, second = (draw.integer(0, shape[dim] - length) for _ in range(2))
    growing.add("narrow", Config({}, {"dim": dim, "start": first, "length": length}))
    if draw.chance(50):
        growing.add(draw.pick(f"{_ACTIVATIONS} neg abs square".split()))
    source = growing.nodes[0].inputs["input"]
    growing.add("update.src", Config({}, {"dim": dim, "start": second}), input=source)
    return growing.finished()


def _rejoined(draw: Choices, dtype: str) -> Drawn:
    """Two branches that meet. They start from one input, or from two."""
    growing = _Growing(draw, dtype, tuple(draw.extents(draw.pick((1, 2, 3)))), reuse=0)
    first = growing.branch()
    growing.branch("input" if draw.chance(40) else "")
    growing.add(draw.pick(("add", "sub", "mul", "div", "maximum")), Config({}), other=first)
    return growing.finished()


def _from_any_op(draw: Choices, dtype: str) -> Drawn:
    growing = _Growing(draw, dtype, (), reuse=30)
    for row in (_FIRST, _ANY, _ANY)[: draw.integer(2, 3)]:
        growing.add(draw.pick(row.split()))
    return growing.finished()


_SPECIAL = {"attention": _attention, "shift": _shift, "rejoined": _rejoined, "any": _from_any_op}
_SORTS = {"pattern": 45, "near miss": 15, "random": 20}
_SORTS |= {"attention": 8, "shift": 6, "rejoined": 20, "any": 12}


def _drawn(draw: Choices, dtype: str) -> Drawn:
    if (sort := draw.weighted(_SORTS)) in _SPECIAL:
        return _SPECIAL[sort](draw, dtype)
    if sort == "random":
        return _from_rows(draw, [_ANY] * draw.integer(2, LONGEST_CHAIN), dtype, reuse=60)
    rows = list(draw.pick(_PATTERNS))
    rows = rows[: draw.integer(2, len(rows))]
    if sort == "near miss":  # One op is replaced, or one is put between.
        position = draw.integer(1, len(rows) - 1)
        rows[position : position + draw.integer(0, 1)] = [_ANY]
    return _from_rows(draw, rows, dtype, reuse=draw.pick((0, 0, 50)))


def draw_graph(draw: Choices, dtype: str) -> Drawn:
    """Two or more ops, and a config for them."""
    for _ in range(_TRIES):
        with suppress(CaseError):
            return _drawn(draw, dtype)
    return Drawn("neg+abs", None, Config({"input": (2,)}))
