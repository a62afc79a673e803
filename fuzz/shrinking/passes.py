"""The shrinking passes over a case's config.

A pass is a function of a `Problem`. It offers only valid cases that are simpler than the best so
far, so that running the passes until none succeeds comes to an end.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits, layouts
from ulpfuzz.strategies.calls import DIRECTIONS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import with_values
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.storage import FORMATS, Storage

from . import graphs, snippets
from .features import features, undone_with_room
from .problem import Problem

_LADDER = (2, 3, 4, 5, 7, 8, 9, *(2**k + extra for k in range(4, 24) for extra in (0, 1)))
_REDRAWN = ("offset", "normal", "offset", "positive", "normal", "wide")
_FEW = 16
_SLIGHT = 1e-3
_REDRAW_LIMIT = 1 << 16


def _redrawn(case: Case, count: int) -> Iterator[Case]:
    for seed in range(count if case.size < _REDRAW_LIMIT else 0):
        yield with_values(case, _REDRAWN[seed % len(_REDRAWN)], seed)


def redraws(problem: Problem, case: Case, count: int) -> Iterator[Case]:
    """The config on other values, if the failure is one of rounding and so depends on luck.

    Any other failure keeps its values: with new ones, it would slide into any commoner fault.
    """
    if problem.best.kind == Verdict.IMPRECISE:
        yield from _redrawn(case, count)
    elif case.dtype != problem.case.dtype and _depends_on_precision(problem):
        yield from _redrawn(case, 2 * len(_REDRAWN))


def _depends_on_precision(problem: Problem) -> bool:
    """Whether the values that show the error in one dtype may hide it in another."""
    if (worst := problem.best.comparison.worst) is None:
        return False
    slight = abs(worst.actual - worst.exact) < _SLIGHT * max(abs(worst.exact), _SLIGHT)
    if slight or not problem.best.glaring:
        return True
    plain = edits.with_plain_values(problem.case, 0)
    return problem.case.dtype == "float64" and problem.failing(plain) is None


def _consider_any_values(problem: Problem, case: Case | None, count: int = 2) -> bool:
    if case is None or problem.consider(case):
        return case is not None
    return any(problem.consider(other, may_change=False) for other in redraws(problem, case, count))


def drop_steps(problem: Problem) -> None:
    """Remove nodes from a graph, down to a single op. Its outputs then have other names."""

    def adopted(case: Case) -> bool:
        gradient = problem.best.output.startswith("grad_")
        names = (name for name in case.outputs if name.startswith("grad_") == gradient)
        return any(problem.consider(case, output=name) for name in names)

    while any(map(adopted, chain(graphs.smaller(problem.case), snippets.shorter(problem.case)))):
        pass


def drop_derivatives(problem: Problem) -> None:
    """They take most of the reference's time, which every later attempt would pay."""
    if (plain := edits.needed_for(problem.case, problem.best.output)) is not problem.case:
        problem.consider(plain)


def undo_features(problem: Problem) -> None:
    tried = set()
    while feature := next((f for f in features(problem.case) if f.trigger not in tried), None):
        tried.add(feature.trigger)
        case = problem.case
        if feature.trigger.name == "non-finite":
            any(problem.consider(edits.with_non_finite_as(case, x)) for x in (1, -100, 0, 100))
        elif undone := feature.undone():
            _consider_any_values(problem, undone)
        else:
            any(problem.consider(without) for _, without in undone_with_room(case, feature))


def fewer_tangents(problem: Problem) -> None:
    for field in DIRECTIONS:
        for name in getattr(problem.case, field):
            if rest := {k: t for k, t in getattr(problem.case, field).items() if k != name}:
                problem.consider(replace(problem.case, **{field: rest}))  # type: ignore[arg-type]


def plainer_dtype(problem: Problem) -> None:
    """One fault in several dtypes then shrinks to the same one."""
    dtype = problem.case.dtype
    for other in list(DTYPES)[1 : list(DTYPES).index(dtype)]:
        if _consider_any_values(problem, edits.with_dtype(problem.case, other)):
            return


def plainer_layouts(problem: Problem) -> None:
    for name, tensor in problem.case.tensors.items():
        shape, rank = tensor.shape, layouts.KINDS.index(tensor.layout)
        order = layouts.memory_order(shape, tensor.steps)
        for strides in (
            layouts.contiguous(shape, step=2),
            layouts.channels_last(shape) if len(shape) >= 3 else tensor.steps,
            layouts.in_order(shape, order),
        ):
            plainer = layouts.KINDS.index(layouts.kind(shape, strides, 0)) < rank
            simpler = plainer or (
                tensor.layout == "sliced" and strides == layouts.contiguous(shape, 2)
            )
            if simpler and problem.consider(
                edits.with_tensor(problem.case, name, strides=strides, offset=0)
            ):
                break


def plainer_storage(problem: Problem) -> None:
    for name, tensor in problem.case.inputs.items():
        for format in FORMATS[1 : FORMATS.index(tensor.storage.format)]:
            storage = Storage(
                format, tensor.storage.dense_dims, (1, 1), tensor.storage.explicit_zeros
            )
            if problem.consider(edits.with_tensor(problem.case, name, storage=storage)):
                break


def smaller_params(problem: Problem) -> None:
    """Lower each per-axis parameter, such as a kernel size or a padding, one entry at a time."""
    bound = {dimension.param for dimension in edits.dimensions(problem.case)}
    for name, param in problem.case.spec.params.items():
        if name in bound or param.names_axes or not isinstance(problem.case.params[name], tuple):
            continue
        for entry, size in enumerate(problem.case.params[name]):
            for smaller in (n for n in (0, 1, *_LADDER) if n < size):
                sizes = list(problem.case.params[name])
                sizes[entry] = smaller
                if problem.consider(edits.with_param(problem.case, name, sizes)):
                    break


def _halves(size: int) -> Iterator[Sequence[int]]:
    yield from (range(1), range((size + 1) // 2), range(size // 2, size))


def _shorter(size: int, costly: bool) -> Iterator[Sequence[int]]:
    """Halving has been tried, so where an attempt is `costly`, what is shorter still is not."""
    for length in (n for n in _LADDER if size // 2 * costly <= n < size):
        yield from (range(length), range(size - length, size))
    if size <= _FEW:
        for gone in range(size):
            yield [position for position in range(size) if position != gone]


def _cut_each(problem: Problem, choices: Callable[[int], Iterator[Sequence[int]]]) -> None:
    sizes = [dimension.size for dimension in edits.dimensions(problem.case)]
    for position in sorted(range(len(sizes)), key=lambda p: -sizes[p]):
        progress = True
        while progress and position < len(now := edits.dimensions(problem.case)):
            dimension = now[position]
            progress = dimension.size > 1 and any(
                problem.consider(edits.cut(problem.case, dimension, kept))
                for kept in choices(dimension.size)
            )


def halve_dimensions(problem: Problem) -> None:
    _cut_each(problem, _halves)


def trim_dimensions(problem: Problem) -> None:
    costly = problem.runner.backend.compiles or problem.case.traced
    _cut_each(problem, partial(_shorter, costly=costly))


def cut_all_dimensions(problem: Problem) -> None:
    """One leap. A rounding fault that took many values by chance may need only a few."""
    if problem.case.size > _FEW:
        for longest in (2, 4):
            if _consider_any_values(problem, edits.within(problem.case, longest), count=6):
                return


def merge_axes(problem: Problem) -> None:
    """Where only the number of elements matters, one axis can be cut to the exact threshold."""
    for position in reversed(range(1, len(edits.dimensions(problem.case)))):
        outer, inner = edits.dimensions(problem.case)[position - 1 : position + 1]
        if min(outer.size, inner.size) > 1:
            problem.consider(edits.merged(problem.case, outer, inner))


def drop_axes(problem: Problem) -> None:
    for position in reversed(range(len(edits.dimensions(problem.case)))):
        now = edits.dimensions(problem.case)
        if position < len(now) and now[position].size == 1:
            problem.consider(edits.without_axis(problem.case, now[position]))
