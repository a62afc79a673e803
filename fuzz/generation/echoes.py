"""A config's echoes: its values in other layouts and call forms.

They need neither a draw nor another evaluation of the reference.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, cycle, islice
from random import Random

from ulpfuzz.checking import Outcome
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.choices import Choices
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.layouts import Layout
from ulpfuzz.strategies.values import Recipe

from .batch import Batch
from .calls import in_place, with_out

_ECHOES = 2
"""With more, a run finds fewer distinct failures in its time."""
_VALUE_SETS = 4
"""Gaps take a kernel off its vector loop, and the other loop has its own faults of values."""
_CHANNELS_LAST_SHARE = 0.4


def _movable(case: Case) -> list[str]:
    """A broadcast axis repeats its first element, so that layout is part of the values."""
    plain = not (case.spec.graph or any(t.storage.sparse for t in case.inputs.values()))
    return [k for k, t in case.tensors.items() if plain and t.size > 1 and t.layout != "broadcast"]


def _changed(judges: Sequence[Judge], change: Callable[[Case], Case]) -> Batch:
    own = [judge.of_echo(change(judge.case)) for judge in judges]
    return Batch([judge.case for judge in own], judges=own)


def _one_odd(judges: Sequence[Judge], name: str, layout: Layout, channels_last: bool) -> Batch:
    """A fast path often checks the layouts of some tensors, and assumes the others."""
    case, chosen = judges[0].case, dict[str, Layout]()
    for other in _movable(case):
        shape = case.tensors[other].shape
        usual = layouts.channels_last if channels_last and len(shape) >= 3 else layouts.contiguous
        chosen[other] = layout if other == name else (usual(shape), 0)
    return _changed(judges, lambda own: own.laid_out(chosen))


def with_gaps(case: Case) -> Iterator[Batch]:
    """In each of its tensors alone."""
    judges = [Judge(case)]
    for name in _movable(case):
        yield _one_odd(judges, name, (layouts.contiguous(case.tensors[name].shape, 2), 0), False)


def _in_other_layouts(judges: Sequence[Judge], rng: Random, tries: int) -> Iterator[Batch]:
    case = judges[0].case
    names, seen = _movable(case), {case.config}
    for name in islice(cycle(rng.sample(names, len(names))), tries):
        shape = case.tensors[name].shape
        layout = layouts.draw_layout(Choices(rng.randint, 0), shape, unusual=True)
        if layouts.distinct_shape(shape, layout[0]) == shape:
            batch = _one_odd(judges, name, layout, rng.random() < _CHANNELS_LAST_SHARE)
            if batch.cases[0].config not in seen:
                seen.add(batch.cases[0].config)
                yield batch


def _called_like(first: Case, case: Case) -> Case:
    seed = None if first.grad_output is None else case.grad_output
    return replace(case, grad_output=seed, out=first.out, in_place=first.in_place)


def _in_another_form(
    judges: Sequence[Judge], offered: Callable[[Case], bool], rng: Random
) -> list[Batch]:
    for form in () if judges[0].case.call_forms else rng.sample((with_out, in_place), 2):
        with suppress(CaseError):
            if offered(first := form(judges[0].case, rng)):
                return [_changed(judges, partial(_called_like, first))]
    return []


def _tells(outcome: Outcome) -> bool:
    """Whether it passes, on values that would show an element out of its place."""
    first = next(iter(outcome.case.inputs.values())).data
    varied = not (isinstance(first, Recipe) and first.distribution == "constant")
    return outcome.verdict == Verdict.PASS and varied and not outcome.of("output").trivial


def echoes(
    checked: Sequence[Sequence[Outcome]],
    offered: Callable[[Case], bool],
    rng: Random,
    most: int = _ECHOES,
) -> Iterator[Batch]:
    """Of a batch, from each backend's outcomes. A call form must be `offered` by some backend.

    They have only values that have passed, so a failure says something about what has changed.
    """
    sets = zip(*checked, strict=True)
    judges = [own[0].judge for own in sets if own[0].judge and all(map(_tells, own))]
    if not (judges and _movable(judges[0].case)):
        return
    judges = rng.sample(judges, min(len(judges), _VALUE_SETS))
    laid_out = _in_other_layouts(judges, rng, 2 * most)
    yield from islice(chain(_in_another_form(judges, offered, rng), laid_out), most)
