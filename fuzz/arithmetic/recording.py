"""Writing down what elementwise NumPy code does, by running it on stand-ins for its arrays."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ulpfuzz.strategies.dtypes import Array

_SAMPLE = 4096
"""The most elements of an array that its symbol carries."""


class Node(NamedTuple):
    op: str
    """The name of a ufunc, or one of "input", "constant", "cast", "view" and "where"."""
    dtype: str
    operands: tuple[int, ...] = ()
    """The positions of earlier nodes."""
    number: int = 0
    """An input's position, or a constant's bits."""


class Formula(NamedTuple):
    nodes: tuple[Node, ...]
    results: tuple[int, ...]
    """Each is of float64."""
    conditions: tuple[int, ...]
    """The code takes the same branches wherever these are true of every element."""


class Unrecordable(TypeError):
    """The code has done something that is not elementwise, or that nothing can compile."""


def arrayed(x: Any, dtype: Any = None) -> Array:
    """As `np.asarray`, for code that may be recorded."""
    if type(x) is Symbol:
        return cast(Array, x.astype(dtype or x.dtype, copy=False))
    return np.asarray(x, dtype)


class _Recording:
    def __init__(self, knows: Callable[[Node, Sequence[str]], bool]) -> None:
        self._knows = knows
        self.nodes: list[Node] = []
        self.conditions: set[int] = set()
        self._positions: dict[Node, int] = {}

    def add(self, node: Node) -> int:
        if node not in self._positions:
            if not self._knows(node, [self.nodes[own].dtype for own in node.operands]):
                raise Unrecordable(node.op)
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return self._positions[node]

    def operand(self, x: Any, dtype: np.dtype[Any]) -> int:
        if type(x) is Symbol:
            return x.node if x.dtype == dtype else self.add(Node("cast", dtype.name, (x.node,)))
        if np.ndim(x):
            raise Unrecordable("an array that is no input")
        bits = np.asarray(x, dtype).view(f"u{dtype.itemsize}")
        return self.add(Node("constant", dtype.name, (), int(bits)))


def _sample(x: Any) -> Any:
    return x.sample if type(x) is Symbol else x


class Symbol(NDArrayOperatorsMixin):
    """It carries some real values, which decide the code's branches.

    The largest or least element is one of the elements, so a test of it comes out the same way
    wherever that of every element does. A reduction therefore only marks a symbol as `reduced`,
    after which it is good for nothing but a branch.
    """

    def __init__(self, recording: _Recording, node: int, sample: Array, reduced: bool) -> None:
        self._recording, self.node, self.sample, self.reduced = recording, node, sample, reduced
        self.dtype, self.shape, self.size = sample.dtype, sample.shape, sample.size

    def _made(self, op: str, sample: Array, operands: Sequence[tuple[Any, Any]]) -> "Symbol":
        """Each operand comes with the dtype in which the op takes it."""
        reduced = {x.reduced for x, _ in operands if type(x) is Symbol}
        if len(reduced) > 1:
            raise Unrecordable("arithmetic with a reduction")
        nodes = tuple(self._recording.operand(x, np.dtype(dtype)) for x, dtype in operands)
        node = self._recording.add(Node(op, sample.dtype.name, nodes))
        return Symbol(self._recording, node, sample, reduced.pop())

    def _reduction(self) -> "Symbol":
        return Symbol(self._recording, self.node, self.sample, True)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise Unrecordable("a conversion")

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        overall = options.get("axis", 0) is None and options.keys() <= {"axis", "initial"}
        if method == "reduce" and overall and ufunc in (np.maximum, np.minimum):
            return self._reduction()  # The initial value is only for empty arrays.
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or not (out is None or type(out) is Symbol):
            raise Unrecordable(ufunc.__name__)
        samples = list(map(_sample, inputs))
        common = np.result_type(*samples)
        found = self._made(ufunc.__name__, ufunc(*samples), [(x, common) for x in inputs])
        if out is None:
            return found
        vars(out).update(vars(found))
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in (np.where, np.broadcast_to) or options or len(args) < 2:
            raise Unrecordable(function.__name__)
        sample = function(*map(_sample, args))
        if function is np.broadcast_to:
            return Symbol(self._recording, self.node, sample, self.reduced)
        dtypes = bool, sample.dtype, sample.dtype
        return self._made("where", sample, list(zip(args, dtypes, strict=True)))

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if dtype == self.dtype and not copy:
            return self
        node = self._recording.operand(self, np.dtype(dtype))
        return Symbol(self._recording, node, self.sample.astype(dtype), self.reduced)

    def view(self, dtype: Any) -> "Symbol":
        return self._made("view", self.sample.view(dtype), [(self, self.dtype)])

    def all(self) -> "Symbol":
        return self.astype(bool)._reduction()

    any = all

    def __bool__(self) -> bool:
        outcome = bool(self.sample.all())
        if not self.reduced or outcome != self.sample.any():
            raise Unrecordable("a branch on which the elements differ")
        truth = self.astype(bool)
        self._recording.conditions.add((truth if outcome else ~truth).node)
        return outcome


def _first_rows(arrays: Sequence[Array]) -> list[Array]:
    """A few values decide the branches as well as all do, since the loop checks each of those."""
    shape, cut, room = np.broadcast(*arrays).shape, list[slice](), _SAMPLE
    for length in reversed(shape):
        cut.insert(0, slice(max(room, 1)))
        room //= length or 1
    return [own[tuple(cut[-own.ndim :])] if own.ndim else own for own in arrays]


def recorded(
    function: Callable[..., Sequence[Any]],
    arrays: Sequence[Array],
    knows: Callable[[Node, Sequence[str]], bool],
) -> tuple[Formula, list[Any]] | None:
    """The formula, and the function's results with None for each one that the formula gives.

    `knows` is asked of each node, with the dtypes of its operands. The answer is None if the
    function does what it does not know, or what no symbol can.
    """
    recording, arrays = _Recording(knows), _first_rows(arrays)
    try:
        nodes = (recording.add(Node("input", a.dtype.name, (), i)) for i, a in enumerate(arrays))
        found = function(
            *(Symbol(recording, *own, False) for own in zip(nodes, arrays, strict=True))
        )
    except (TypeError, AttributeError):
        return None
    if any(x.reduced or x.dtype != np.float64 if type(x) is Symbol else np.ndim(x) for x in found):
        return None
    results = tuple(x.node for x in found if type(x) is Symbol)
    formula = Formula(tuple(recording.nodes), results, tuple(sorted(recording.conditions)))
    return formula, [None if type(x) is Symbol else x for x in found]
