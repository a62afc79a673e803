"""Indexed reads."""

import numpy as np

from ulpfuzz.arithmetic.bounded import Bounded
from ulpfuzz.arithmetic.steps import undefined_where, where, zero
from ulpfuzz.strategies.dtypes import Array

from .elementwise import Gradients
from .selection import added_at, counts, folding_at, positions, positions_along, reaching, read_at


def gather(input: Bounded, index: Array, dim: int) -> Bounded:
    return read_at(input, positions_along(input.shape, index, dim))


def gather_backward(grad: Bounded, input: Bounded, index: Array, dim: int) -> Bounded:
    return added_at(input.shape, positions_along(input.shape, index, dim), grad)


def index_select(input: Bounded, index: Array, dim: int) -> Bounded:
    return read_at(input, positions(input.shape).take(index, dim))


def index_select_backward(grad: Bounded, input: Bounded, index: Array, dim: int) -> Bounded:
    return added_at(input.shape, positions(input.shape).take(index, dim), grad)


def embedding(
    input: Array, weight: Bounded, padding_idx: int | None, scale_grad_by_freq: bool
) -> Bounded:
    return read_at(weight, positions(weight.shape)[input])


def _counted(input: Array, weight: Bounded, padding_idx: int | None) -> Array:
    return np.asarray(input != (-1 if padding_idx is None else padding_idx % weight.shape[0]))


def embedding_backward(
    grad: Bounded, input: Array, weight: Bounded, padding_idx: int | None, scale_grad_by_freq: bool
) -> Bounded:
    if scale_grad_by_freq:
        grad = grad / grad.exactly(counts(weight.shape[:1], input)[input][..., None])
    grad = where(_counted(input, weight, padding_idx)[..., None], grad, zero(grad))
    return added_at(weight.shape, positions(weight.shape)[input], grad)


class _Bags:
    """The lookups that count, as rows: where each is read, and where it goes."""

    def __init__(
        self,
        input: Array,
        weight: Bounded,
        offsets: Array | None,
        include_last_offset: bool,
        padding_idx: int | None,
    ) -> None:
        starts = np.arange(0, input.size, input.shape[-1]) if offsets is None else offsets
        starts = starts[:-1] if include_last_offset else starts
        self.kept = np.flatnonzero(_counted(input, weight, padding_idx) & bool(len(starts)))
        self.shape = (len(starts), weight.shape[1])
        self.sources = positions(weight.shape)[input.ravel()[self.kept]]
        self.targets = positions(self.shape)[np.searchsorted(starts, self.kept, "right") - 1]
        self.rows = read_at(weight, self.sources)
        self.sizes = counts(self.shape, self.targets)

    def peak(self) -> Bounded:
        fold = folding_at(self.shape, self.targets, -np.inf)
        peak = self.rows.exactly(fold(np.maximum, self.rows.value))
        if peak.arithmetic.over:
            return reaching(peak.value, self.targets, self.rows)
        return where(self.sizes > 0, peak.widened(fold(np.maximum, self.rows.radius)), zero(peak))


def embedding_bag(
    input: Array,
    weight: Bounded,
    offsets: Array | None,
    per_sample_weights: Bounded | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Bounded:
    bags = _Bags(input, weight, offsets, include_last_offset, padding_idx)
    if mode == "max":
        return bags.peak()
    rows = (
        bags.rows * read_at(per_sample_weights, bags.kept[:, None])
        if per_sample_weights
        else bags.rows
    )
    total = added_at(bags.shape, bags.targets, rows, final=mode == "sum")
    return total if mode == "sum" else total / total.exactly(np.maximum(bags.sizes, 1))


def embedding_bag_backward(
    grad: Bounded,
    input: Array,
    weight: Bounded,
    offsets: Array | None,
    per_sample_weights: Bounded | None,
    mode: str,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Gradients:
    bags = _Bags(input, weight, offsets, include_last_offset, padding_idx)
    slope, gradients = read_at(grad, bags.targets), {}
    if mode == "mean":
        slope = slope / slope.exactly(bags.sizes.ravel()[bags.targets])
    elif mode == "max":
        peak = read_at(bags.peak(), bags.targets)
        tied = ~(np.abs(bags.rows.value - peak.value) > bags.rows.radius + peak.radius)
        ties = folding_at(bags.shape, bags.targets)(np.add, tied.astype(int)).ravel()[bags.targets]
        slope = slope * slope.exactly(tied / ties)
        slope = undefined_where(
            ~np.isfinite(peak.value), slope.widened(np.abs(slope.value) * (ties - 1))
        )
    elif per_sample_weights:
        samples = bags.kept[:, None] + 0 * bags.targets
        gradients["per_sample_weights"] = added_at(
            per_sample_weights.shape, samples, slope * bags.rows
        )
        slope = slope * read_at(per_sample_weights, bags.kept[:, None])
    return {"weight": added_at(weight.shape, bags.sources, slope), **gradients}
