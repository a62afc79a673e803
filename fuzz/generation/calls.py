"""The source of the other ways of calling an op. Each op takes its turn in each of them."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from random import Random

from ulpfuzz.strategies import edits
from ulpfuzz.strategies.calls import may_be_out
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.dtypes import DTYPES, FLOATS, Shape
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.layouts import draw_layout
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.graph import UNSET
from ulpfuzz.strategies.tensor import Tensor

from .batch import Batch
from .stream import Cell, Stream

_TRIES, _MOST_WORK = 8, 1 << 13
_ORDINARY = (("normal", 1.0), ("integers", 1.0), ("positive", 1.0))
"""Small integers bring zeros and ties."""
_FURTHER = 3
"""Sets of values of any class."""
_HELD = ("value", "min", "max", "min_val", "max_val", "threshold", "lambd")
_VECTOR = 17
"""Elements of 8 bits that fill a vector, and leave a tail."""


def _laid_out(dtype: str, shape: Shape, rng: Random, percent: int) -> Tensor:
    if rng.randrange(100) >= percent:
        return Tensor(dtype, shape, UNSET)
    return Tensor(dtype, shape, UNSET, *draw_layout(Choices(rng.randint, 0), shape, unusual=True))


def _with_tangents(case: Case, rng: Random) -> Case | None:
    def direction() -> dict[str, Tensor]:
        names = [name for name in case.differentiable if rng.random() < 0.7]
        inputs = {name: case.inputs[name] for name in names or case.differentiable[:1]}
        return {name: _laid_out(t.dtype, t.shape, rng, 20) for name, t in inputs.items()}

    if not case.differentiable or len({t.dtype for t in case.operands.values()}) > 1:
        return None
    return replace(edits.with_gradients(case), tangents=direction(), second_tangents=direction())


def with_out(case: Case, rng: Random) -> Case:
    shape, dtype = case.outputs["output"]
    if (names := may_be_out(case)) and rng.random() < 0.25:
        return replace(case, grad_output=None, out=rng.choice(names))
    return replace(case, grad_output=None, out=_laid_out(dtype, shape, rng, 85))


def in_place(case: Case, rng: Random) -> Case:
    return replace(case, in_place=True)


def _in_8_bits(case: Case, rng: Random) -> Case | None:
    terms, outputs = edits.extents(case)
    length = terms if case.spec.family == "reduce" else max(terms, outputs)
    return case if length >= _VECTOR else None


def _at_an_edge(case: Case, rng: Random) -> Case | None:
    """With an empty axis, no axis, or one operand in another dtype."""
    found = [edits.cut(case, dimension, []) for dimension in edits.dimensions(case)]
    for empty in list(filter(None, found)) if case.indexes else ():  # Nothing to index, too.
        found += [edits.cut(empty, dimension, []) for dimension in edits.dimensions(empty)]
    others = product(list(case.operands)[1 : len(case.inputs)], FLOATS)
    found += [
        edits.with_tensor(case, name, dtype=dtype) for name, dtype in others if rng.random() < 0.3
    ]
    with suppress(CaseError):
        found.append(
            Case(
                case.op,
                {k: Tensor(t.dtype, (), UNSET) for k, t in case.inputs.items()},
                case.params,
            )
        )
    # The ordinary draws reach the others.
    rare = [own for own in found if own and own.signature.only_pytorch]
    return rng.choice(rare) if rare else None


def _with_an_extreme_scalar(case: Case, rng: Random) -> Case | None:
    """One that is stored or compared, at an end of what the dtype holds."""
    dtype, names = DTYPES[case.dtype], [name for name in _HELD if name in case.params]
    edges = [dtype.largest, dtype.lowest]
    edges += [dtype.smallest_normal] if dtype.floating else [dtype.largest - 1, dtype.largest // 3]
    return replace(case, params={**case.params, rng.choice(names): rng.choice(edges)})


Form = Callable[[Case, Random], Case | None]
_FORMS: dict[Form, tuple[str, Callable[[str], bool]]] = {
    # In 16 bits, a derivative that is composed of many ops only shows their roundings.
    _with_tangents: ("tangents", lambda dtype: dtype in ("float32", "float64")),
    with_out: ("out", lambda dtype: True),
    in_place: ("in_place", lambda dtype: True),
    _at_an_edge: ("only_pytorch", lambda dtype: dtype in FLOATS),
    _with_an_extreme_scalar: ("", lambda dtype: True),
    _in_8_bits: ("", lambda dtype: DTYPES[dtype].byte),
}
"""Each with what a backend must take, and the dtypes that take turns in it."""


class Calls:
    def __init__(self, stream: Stream, taken: Collection[str]) -> None:
        """`taken` are the call forms of the run's backends."""
        self._stream, cells = stream, [cell for cell in stream.cells if cell[0] in OPS]
        self._turns: list[tuple[Form, list[Cell]]] = []
        for form, (needs, in_dtype) in _FORMS.items():
            by_op: dict[str, list[Cell]] = {}
            for op, dtype in cells if needs in ("", *taken) else ():
                fits = form != _with_an_extreme_scalar or OPS[op].params.keys() & {*_HELD}
                by_op.setdefault(op, []).extend([(op, dtype)] * bool(fits and in_dtype(dtype)))
            for own in filter(None, by_op.values()):
                self._turns.append((form, sorted(own, key=lambda cell: -DTYPES[cell[1]].weight)))
        stream.order("calls").shuffle(self._turns)
        self.cells = [own[0] for _, own in self._turns]

    def batches(self, number: int) -> Iterator[Batch]:
        stream, rng = self._stream, self._stream.random("calls turn", number)
        round, turn = divmod(number, len(self._turns))
        form, cells = self._turns[turn]
        for _ in range(_TRIES):
            config = stream.draw(rng, cells[round % len(cells)])
            dense = not any(tensor.storage.sparse for tensor in config.inputs.values())
            case = None
            with suppress(CaseError):
                case = form(config, rng) if dense and 0 < config.work < _MOST_WORK else None
            if case:
                usual = [with_values(case, k, rng.getrandbits(32), size) for k, size in _ORDINARY]
                yield Batch([*usual, *(stream.revalued(case, rng) for _ in range(_FURTHER))])
                return
