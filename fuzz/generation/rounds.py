"""What is too rare or too costly to leave to chance, so that each op and dtype takes its turn."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from random import Random
from typing import Any

import numpy as np

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.typical import FEWEST
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import LONG, with_values
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.storage import FORMATS, Storage
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.strategies.values import Recipe

from .batch import Batch
from .echoes import with_gaps
from .stream import Cell, Stream

_DRAWS, _CANDIDATES = (2, 4, 4, 4, 4, 4, 4, 4), 6
_LONG_ORDER = {"float32": 0, "float16": 0, "bfloat16": 1}
"""Length hurts the wide and the exact dtypes least, and their references cost most."""
_LONG_VALUES = (("integers", 0.35, None), ("normal", None, "nan"))
"""Sums drift when their terms repeat, and a special value gets lost between lanes."""
_LONG_SIZES = range(6 * LONG + 1)
_INEXACT = (1.1, 1.3, 1.7)
"""Constants whose sums round at every step. They stay above zero in an integer dtype."""
_FOREMOST, _FURTHER = {"float16": 0, "float32": 1}, {"bfloat16": 0, "float64": 1, "int64": 1}
"""float16 overflows soonest, and shows most of the faults that bfloat16 would."""
_SMALL, _MOST_WORK = range(6, 400), 8000
_BACKGROUNDS = (("normal", 1.0), ("positive", 1024.0), ("positive", -1024.0))
"""The least positive value is an eighth of the scale, so even its exponential leaves float32."""
_VALUE_CLASSES: tuple[tuple[str, float | None, str | None, str | None], ...] = (
    *((name, None, None, None) for name in ("integers", "offset", "offset", "wide", "wide")),
    *(("extreme", scale, None, None) for scale in (1.0, 1.0, 2.0**-6)),
    *(("normal", scale, None, None) for scale in (2.0**-12, 0.25, 4.0, 32.0)),
    *(
        (*background, special, place)
        for background, special, place in product(
            _BACKGROUNDS, ("nan", "inf", "-inf"), ("first", "scattered")
        )
    ),
    *(("normal", None, special, "last") for special in ("nan", "max", "-max", "-0", "subnormal")),
    ("normal", None, "-inf", "half"),  # A mask shuts out whole rows and windows.
)
"""The arguments of `with_values`: a distribution and its scale, a special value and its place."""
_OF_FURTHER_OPERANDS: tuple[dict[str, Any], ...] = (
    {"special": "nan", "place": "scattered"},
    {"special": "inf", "place": "scattered"},
    {"scale": 2.0**13},
)
"""The classes above are the first operand's. A scaled loss makes every gradient so large."""
_ROW_LENGTHS, _PRODUCTION_WORK = (1024, 1024, 2048, 3072, 4096, 4096, 8192, 16384), 1 << 20
_ROW = (71,)
"""Whole vectors of any width, and a tail."""
_FAR_APART = ("wide", "extreme", "extreme")
_EQUAL_SCALE = 256


def _quick(case: Case) -> bool:
    return case.work < _MOST_WORK


def _several_outputs(case: Case) -> bool:
    """A kernel may then vectorise across them, and take each sum in order."""
    return edits.extents(case)[1] > 1


def _richness(case: Case) -> tuple[bool, int]:
    """A parameter, an optional input or a broadcast one each add code that may fail."""
    output = math.prod(case.outputs["output"].shape)
    reused = sum(case.inputs[name].size < output for name in case.differentiable)
    return _several_outputs(case), len(case.changed_params) + len(case.inputs) + reused


def _flat(case: Case) -> Case | None:
    """An elementwise op on rows that fill its vector loop, with many values in every operand."""
    inputs = {k: Tensor(t.dtype, _ROW, Recipe("normal", 0)) for k, t in case.inputs.items()}
    if case.spec.accumulates or case.indexes:
        return None
    with suppress(CaseError):
        return Case(case.op, inputs, case.params)
    return None


def _in_every_class(case: Case, rng: Random) -> Iterator[Case]:
    for distribution, scale, special, place in _VALUE_CLASSES:
        yield with_values(case, distribution, rng.getrandbits(32), scale, special, place)
    for name, changes in product(list(case.operands)[1:], _OF_FURTHER_OPERANDS):
        plain = with_values(case, "normal", rng.getrandbits(32), 4.0)
        if isinstance(recipe := plain.tensors[name].data, Recipe):
            yield plain.with_recipes({name: replace(recipe, **changes)}).with_valid_values()


def _far_apart(flat: Case, rng: Random) -> list[Case]:
    apart = [with_values(flat, name, rng.getrandbits(32), 1.0) for name in _FAR_APART]
    # Operands of every size that are equal, which chance never draws.
    equal = dict.fromkeys(flat.inputs, Recipe("wide", rng.getrandbits(32), _EQUAL_SCALE))
    return apart + [apart[0].with_recipes(equal).with_valid_values()] * (len(equal) > 1)


def _is_unusual(case: Case) -> bool:
    recipes = (tensor.data for tensor in case.operands.values() if isinstance(tensor.data, Recipe))
    return any(recipe.special or recipe.distribution == "extreme" for recipe in recipes)


def _at_production_size(config: Case, rng: Random) -> Case | None:
    case: Case | None = edits.within(config, 2) or config
    assert case is not None
    sums = [n for n, dimension in enumerate(edits.dimensions(case)) if dimension.reduced]
    if not sums:
        return None
    position, length = rng.choice(sums), rng.choice(_ROW_LENGTHS)
    for size, other in product((8, FEWEST), range(len(edits.dimensions(case)))):
        outputs = math.prod(case.outputs["output"].shape)
        kept = other < len(edits.dimensions(case)) and not edits.dimensions(case)[other].reduced
        if kept and outputs < FEWEST and not _keeps_rows(case, position):
            case = edits.resized(case, other, size) or case
    room = _PRODUCTION_WORK * edits.dimensions(case)[position].size // max(case.work, 1)
    if (
        room < min(_ROW_LENGTHS)
        or (case := edits.resized(case, position, min(length, room))) is None
    ):
        return None
    return case if math.prod(case.outputs["output"].shape) >= FEWEST else None


def _keeps_rows(case: Case, position: int) -> bool:
    """Whether the output grows with this dimension, as that of a norm does."""
    longer = edits.resized(case, position, edits.dimensions(case)[position].size * 2)
    return longer is not None and longer.outputs["output"] != case.outputs["output"]


def _by_weight(cells: list[Cell], weight_per_turn: int) -> list[Cell]:
    """An op with many configs gets more turns."""
    return [cell for cell in cells for _ in range(math.ceil(OPS[cell[0]].weight / weight_per_turn))]


class Round(ABC):
    """A source that visits its cells in turn, over and over."""

    def __init__(self, stream: Stream, cells: list[Cell], order: Mapping[str, int]) -> None:
        """`order` ranks the dtypes that come first. Within a rank, so does an op of more weight."""
        rng, turns = stream.order(type(self).__name__), Counter[Cell]()

        def due(cell: Cell) -> tuple[int, float]:
            turns[cell] += 1
            place = (turns[cell] - rng.random()) / OPS[cell[0]].weight
            return order.get(cell[1], len(order)), place

        self._stream, self.cells = stream, sorted(cells, key=due)

    @abstractmethod
    def batches(self, number: int) -> Iterator[Batch]: ...

    def _configs(
        self, number: int, sizes: range, fits: Callable[[Case], bool], size_class: int | None = None
    ) -> tuple[Iterator[Case], Random]:
        """Dense ones, drawn on demand. There may be none."""
        rng = self._stream.random(f"{type(self).__name__} turn", number)
        cell = self.cells[number % len(self.cells)]
        drawn = (c for n in _DRAWS for c in self._stream.several(rng, cell, n, sizes, size_class))
        dense = (c for c in drawn if not any(t.storage.sparse for t in c.inputs.values()))
        return (c for c in dense if c.size <= self._stream.largest and fits(c)), rng


class LongRound(Round):
    """Configs in which an output has more terms than float16 can count."""

    def __init__(self, stream: Stream) -> None:
        long = [
            (op, dtype) for op, dtype in stream.usual_cells if op in OPS and OPS[op].accumulates
        ]
        # Drift is plainest in float32, so only there does weight count.
        turns = [own for c in long for own in (_by_weight([c], 2) if c[1] == "float32" else [c])]
        super().__init__(stream, turns if stream.largest >= LONG else [], _LONG_ORDER)

    def batches(self, number: int) -> Iterator[Batch]:
        def fits(case: Case) -> bool:
            return edits.extents(case)[0] >= LONG and 0 < case.work <= 6 * LONG

        configs, rng = self._configs(number, _LONG_SIZES, fits, LONG)
        case = None
        for case in islice(configs, _CANDIDATES):
            if _several_outputs(case):
                break
        if case is None:
            return
        drawn = [
            with_values(case, name, rng.getrandbits(32), scale, special)
            for name, scale, special in _LONG_VALUES
        ]
        constants = {name: np.array([rng.choice(_INEXACT)]) for name in case.operands}
        cases = filter(None, [edits.with_numbers(drawn[0], constants), *drawn])
        yield Batch(list(cases))


class ProductionRound(Round):
    """Rows as long as a model's, on normal values, with outputs enough to judge typical error."""

    def __init__(self, stream: Stream) -> None:
        summing = [
            (op, dtype) for op, dtype in stream.usual_cells if op in OPS and OPS[op].accumulates
        ]
        cells = [c for c in summing if c[1] in _LONG_ORDER and stream.largest >= min(_ROW_LENGTHS)]
        # The products have the most configs, and are where kernels trade precision for speed.
        super().__init__(stream, _by_weight(cells, 4), {})

    def batches(self, number: int) -> Iterator[Batch]:
        configs, rng = self._configs(
            number, range(_MOST_WORK), lambda case: 0 < case.work < _MOST_WORK
        )
        sized = (_at_production_size(case, rng) for case in islice(configs, _CANDIDATES))
        if (case := next(filter(None, sized), None)) is not None:
            yield Batch([edits.with_normal_values(case, rng.getrandbits(28)) or case])


class ValueRound(Round):
    """One small config on every class of values. In the first round, it has gradients."""

    def __init__(self, stream: Stream, foremost: bool) -> None:
        """It takes either the `foremost` dtypes, which show most of these faults, or the others."""
        own = [cell for cell in stream.usual_cells if cell[0] in OPS]
        own = [(op, dtype) for op, dtype in own if (dtype in _FOREMOST) == foremost]
        # An op that accumulates has more paths than one config takes.
        again = [(op, dtype) for op, dtype in own if dtype == "float32" and OPS[op].accumulates]
        super().__init__(stream, own + again, _FOREMOST if foremost else _FURTHER)

    def batches(self, number: int) -> Iterator[Batch]:
        def fits(case: Case) -> bool:
            return _quick(case) and (edits.extents(case)[0] > 1 or not case.spec.accumulates)

        configs, rng = self._configs(number, _SMALL, fits)
        if (case := max(islice(configs, _CANDIDATES), key=_richness, default=None)) is None:
            return
        flat, shape = _flat(case), case.outputs["output"].shape
        if flat and all(tensor.shape == shape for tensor in case.inputs.values()):
            case = flat  # Nothing is broadcast, so the row stands in and saves a compile.
        config = edits.with_gradients(case) if number < len(self.cells) else case
        cases = [*_in_every_class(config, rng), *(_far_apart(config, rng) if flat is case else ())]
        judges = Judge.of_batch(cases)
        undefined = [judge for judge in judges if _is_unusual(judge.case) and judge.undefined]
        # Where the result is undefined, only a crash can show. One such case is enough for that.
        judges = [judge for judge in judges if judge not in undefined]
        judges += rng.sample(undefined, min(len(undefined), 1))
        yield Batch([judge.case for judge in judges], judges=judges)
        if flat and flat is not case:
            yield Batch(_far_apart(edits.with_gradients(flat), rng))


class StorageRound(Round):
    """One small config with each input, and then all, in every sparse format."""

    def __init__(self, stream: Stream) -> None:
        cells = [
            cell for cell in stream.usual_cells if cell[0] in OPS and OPS[cell[0]].sparse_inputs
        ]
        super().__init__(stream, _by_weight(cells, 3), {})

    def batches(self, number: int) -> Iterator[Batch]:
        def fits(case: Case) -> bool:
            return _quick(case) and max(len(t.shape) for t in case.inputs.values()) in (2, 3)

        configs, rng = self._configs(number, _SMALL, fits)
        if (case := next(configs, None)) is None:
            return
        names = [name for name in case.spec.sparse_inputs if name in case.inputs]
        for chosen, format in product(dict.fromkeys([*zip(names), tuple(names)]), FORMATS[1:]):
            own: Case | None = case
            for name in chosen:
                own = own and edits.with_tensor(
                    own, name, storage=Storage(format), strides=None, offset=0
                )
            if own:
                yield Batch([with_values(own, "integers", rng.getrandbits(32))])


class LayoutRound(Round):
    """One small config with gradients, and with gaps in each of its tensors alone."""

    def __init__(self, stream: Stream) -> None:
        cells = [cell for cell in stream.usual_cells if cell[0] in OPS]
        super().__init__(stream, _by_weight(cells, 3), {"float32": 0})

    def batches(self, number: int) -> Iterator[Batch]:
        configs, rng = self._configs(number, _SMALL, _quick)
        if (case := max(islice(configs, _CANDIDATES // 2), key=_richness, default=None)) is None:
            return
        case = edits.with_gradients(case)
        packed = {k: replace(t, strides=None, offset=0) for k, t in case.tensors.items()}
        yield from with_gaps(
            with_values(case.with_tensors(packed), "integers", rng.getrandbits(32))
        )
