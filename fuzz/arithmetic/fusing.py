"""Elementwise steps on very large arrays, as one loop in place of a pass for each NumPy call."""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from ulpfuzz.strategies.dtypes import Array, Shape

from . import compiling
from .recording import Formula, recorded

if TYPE_CHECKING:
    from .bounded import Bounded, Index

FUSED_FROM = 1 << 22
"""Elements. On fewer, compiling takes longer than it saves."""
_BY_NUMPY = 2
"""So many blocks of an array are computed before its steps are compiled."""

_Formulas = dict[Hashable, tuple[Formula, list[Any]] | None]


def pays(size: int) -> bool:
    return size >= FUSED_FROM and compiling.available()


class Fused:
    """An elementwise function of the blocks of large arrays, as one loop where it can be."""

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self._function = function
        self._formulas: _Formulas = {}

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        return _run(self._formulas, (), self._function, arrays) or self._function(*arrays)


def _run(
    formulas: _Formulas,
    state: Hashable,
    function: Callable[..., Sequence[Any]],
    arrays: Sequence[Array],
    axes: Shape = (),
) -> Sequence[Array] | None:
    """`state` is whatever else the function branches on."""
    if (key := (state, *(own.dtype for own in arrays))) not in formulas:
        formulas[key] = recorded(function, arrays, compiling.knows)
    found = formulas[key]
    if found is None or (results := compiling.run(found[0], arrays, axes)) is None:
        return None
    return [results.pop(0) if own is None else own for own in found[1]]


def _as_function(
    steps: "Sequence[Bounded]", leaves: "dict[Bounded, Bounded]", tallied: bool = False
) -> tuple[Callable[..., Sequence[Any]], list[Array]]:
    """The last step's value and radius, or the terms of its tally, as a function of the arrays in
    the leaves' blocks.
    """

    def function(*arrays: Any) -> Sequence[Any]:
        given = iter(arrays)
        known = {x: part.rearranged(lambda _: next(given)) for x, part in leaves.items()}
        for x in steps:
            assert x.step
            known[x] = x.step.call(*(known[operand] for operand in x.step.operands))
        x = known[steps[-1]]
        return x.arithmetic.tally(x, lambda terms: terms) if tallied else (x.value, x.radius)

    return function, [own for part in leaves.values() for own in part.arrays]


class Chain:
    """The steps that lead to a deferred array, as far back as they can be compiled.

    NumPy computes a step that cannot, such as an exponential, and its operands are chains again.
    """

    def __init__(self) -> None:
        self._blocks, self._planned = 0, False
        self._formulas: _Formulas = {}
        self._earlier: list[Bounded] = []
        """The steps before the last, which is not held, so that no cycle keeps arrays alive."""
        self._leaves: list[Bounded] = []

    def _add(self, x: "Bounded", index: "Index", steps: "list[Bounded]") -> None:
        if x in steps or x in self._leaves:
            return
        operands = {own: own.block(index) for own in x.step.operands} if x.step else {}
        if operands and recorded(*_as_function([x], operands), compiling.knows):
            for operand in operands:
                self._add(operand, index, steps)
            steps.append(x)
            return
        self._leaves.append(x)
        for operand in operands:
            operand.fuse()

    def block(self, last: "Bounded", index: "Index", axes: Shape = ()) -> Sequence[Array] | None:
        """A value and a radius, or with `axes` the tally over those. None leaves it to NumPy.

        Whoever wants only the first blocks pays for nothing.
        """
        self._blocks += not axes
        if not axes and self._blocks <= _BY_NUMPY:
            return None
        if not self._planned:
            self._planned, steps = True, list["Bounded"]()
            self._add(last, index, steps)
            self._earlier, self._leaves = steps[:-1], self._leaves if steps else []
        steps = [*self._earlier, last]
        if len(steps) < 2 or not all(x.step for x in steps):  # One may be held whole by now.
            return None
        leaves = {x: x.block(index) for x in self._leaves}
        state = (
            bool(axes),
            tuple(len(part.arrays) for part in leaves.values()),
            tuple(x.arithmetic.unusual for x in (*steps, *leaves)),
        )
        return _run(self._formulas, state, *_as_function(steps, leaves, bool(axes)), axes)
