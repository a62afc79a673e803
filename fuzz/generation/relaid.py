"""A config's values in other layouts. They need neither a draw nor a new reference."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.layouts import Layout

from .batch import Batch

_LAYOUTS = 3
_CHANNELS_LAST_SHARE = 0.4


def _movable(case: Case) -> list[str]:
    """A broadcast axis repeats its first element, so that layout is part of the values."""
    plain = not (case.spec.graph or any(t.storage.sparse for t in case.inputs.values()))
    return [k for k, t in case.tensors.items() if plain and t.size > 1 and t.layout != "broadcast"]


def _one_odd(judges: Sequence[Judge], name: str, layout: Layout, channels_last: bool) -> Batch:
    """A fast path often checks the layouts of some tensors, and assumes the others."""
    case, chosen = judges[0].case, dict[str, Layout]()
    for other in _movable(case):
        shape = case.tensors[other].shape
        usual = layouts.channels_last if channels_last and len(shape) >= 3 else layouts.contiguous
        chosen[other] = layout if other == name else (usual(shape), 0)
    twins = [judge.laid_out(chosen) for judge in judges]
    return Batch([twin.case for twin in twins], judges=twins)


def with_gaps(case: Case) -> Iterator[Batch]:
    """In each of its tensors alone."""
    judges = [Judge(case)]
    for name in _movable(case):
        yield _one_odd(judges, name, (layouts.contiguous(case.tensors[name].shape, 2), 0), False)


def relaid(judges: Sequence[Judge], rng: Random) -> Iterator[Batch]:
    """A few configs that differ from theirs. In each, another tensor has an unusual layout."""
    case = judges[0].case
    names, seen = _movable(case), {case.config}
    for name in islice(cycle(rng.sample(names, len(names))), _LAYOUTS):
        shape = case.tensors[name].shape
        layout = layouts.draw_layout(Choices(rng.randint, 0), shape, unusual=True)
        if layouts.distinct_shape(shape, layout[0]) == shape:
            batch = _one_odd(judges, name, layout, rng.random() < _CHANNELS_LAST_SHARE)
            if batch.cases[0].config not in seen:
                seen.add(batch.cases[0].config)
                yield batch
