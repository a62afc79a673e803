"""A case one step away from another."""

import random
from collections.abc import Callable
from dataclasses import replace

from ulpfuzz.strategies import edits, layouts
from ulpfuzz.strategies.case import Case

from .stream import Stream

_SIZES = (1, 2, 3, 7, 8, 15, 16, 17, 31, 33, 64, 65, 257)
_LARGEST = 1 << 22


def _values(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    return case


def _size(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    if not (dimensions := [d for d in edits.dimensions(case) if d.size]):
        return None
    dimension = rng.choice(dimensions)
    size = rng.choice(
        (dimension.size - 1, dimension.size + 1, dimension.size * 2, rng.choice(_SIZES))
    )
    if size < 1 or case.size * size > max(_LARGEST, case.size) * dimension.size:
        return None
    return edits.cut(case, dimension, [index % dimension.size for index in range(size)])


def _layout(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    name, tensor = rng.choice(list(case.tensors.items()))
    shape, rank = tensor.shape, len(tensor.shape)
    permuted = layouts.in_order(shape, rng.sample(range(rank), rank))
    options = (
        None,
        layouts.contiguous(shape, 2),
        permuted,
        layouts.channels_last(shape) if rank > 2 else None,
    )
    return edits.with_tensor(case, name, strides=rng.choice(options), offset=0)


def _dtype(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    return edits.with_dtype(case, rng.choice(stream.dtypes(case)))


def _parameter(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    """One parameter, as a new draw of the same op has it."""
    if case.spec.graph or not case.params:
        return None
    donor = stream.draw(rng, (case.op, rng.choice(stream.dtypes(case))))
    differing = [name for name, value in donor.params.items() if value != case.params[name]]
    return (
        edits.with_param(case, name := rng.choice(differing), donor.params[name])
        if differing
        else None
    )


def _gradients(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    if case.grad_output is not None or not case.differentiable:
        return replace(case, threads=1 if case.threads > 1 else 2)
    return edits.with_gradients(case)


_MUTATIONS: dict[Callable[[Case, Stream, random.Random], Case | None], int] = {
    _values: 2,
    _size: 4,
    _layout: 3,
    _dtype: 1,
    _parameter: 3,
    _gradients: 1,
}


def mutated(case: Case, stream: Stream, rng: random.Random) -> Case | None:
    """With new values. None if the step that it tried is invalid."""
    (mutation,) = rng.choices(list(_MUTATIONS), list(_MUTATIONS.values()))
    if not stream.dtypes(case) or not (changed := mutation(case, stream, rng)):
        return None
    if changed.dtype not in stream.dtypes(changed):
        return None
    network = case.network if changed.config == case.config else ""
    return stream.revalued(replace(changed, network=network, route=None, repeats=1), rng)
