"""Ops that read, write or move elements by their positions."""

import itertools

import mpmath as mp
import numpy as np

from .reduce import mean

FOLDS = {"sum": mp.fsum, "prod": mp.fprod, "mean": mean, "amax": max, "amin": min}


def named(index, place, dim):
    target = list(place)
    target[dim] = index[place]
    return tuple(target)


def scattered(input, index, src, dim, fold, include_self=True):
    output, written = input.copy(), {}
    for place in np.ndindex(index.shape):
        written.setdefault(named(index, place, dim), []).append(src[place])
    for target, values in written.items():
        output[target] = fold([input[target]] * include_self + values)
    return output


def gather(input, index, dim):
    return np.array([input[named(index, place, dim)] for place in np.ndindex(index.shape)])


def index_add(input, index, source, dim, alpha):
    output = np.moveaxis(input.copy(), dim, 0)
    for target, row in zip(index, np.moveaxis(source, dim, 0), strict=True):
        output[target] += row * alpha
    return np.moveaxis(output, 0, dim)


def index_put(input, indices, values, accumulate):
    output, rows = input.copy(), np.broadcast_to(values, input[indices].shape)
    for place in np.ndindex(indices.shape):
        output[indices[place]] = rows[place] + (output[indices[place]] if accumulate else 0)
    return output


def is_padding(row, weight, padding_idx):
    return padding_idx is not None and row in (padding_idx, padding_idx + len(weight))


def damped_embedding(input, weight, padding_idx, scale_grad_by_freq):
    """Each row, times the share of its gradient that it gets."""

    def share(row):
        uses = int((input == row).sum()) if scale_grad_by_freq else 1
        return mp.mpf(not is_padding(row, weight, padding_idx)) / uses

    return np.array([weight[row] * share(row) for row in input.flat])


def embedding_bag(
    input, weight, offsets, per_sample_weights, mode, include_last_offset, padding_idx
):
    starts = range(0, input.size, input.shape[1]) if offsets is None else offsets
    edges = starts if include_last_offset else [*starts, input.size]
    fold, output = FOLDS["amax" if mode == "max" else mode], []
    for start, end in itertools.pairwise(edges):
        rows = [
            weight[input.flat[i]]
            * (1 if per_sample_weights is None else per_sample_weights.flat[i])
            for i in range(start, end)
            if not is_padding(input.flat[i], weight, padding_idx)
        ]
        output += map(fold, zip(*rows, strict=True)) if rows else [mp.mpf(0)] * weight.shape[1]
    return np.array(output)


BEYOND_THE_EDGE = {
    "constant": lambda i, size: i,
    "replicate": lambda i, size: min(max(i, 0), size - 1),
    "circular": lambda i, size: i % size,
    "reflect": lambda i, size: size - 1 - abs(size - 1 - abs(i)),
}


def pad(input, shape, pad, mode, value):
    befores = [0] * (input.ndim - len(pad) // 2) + list(pad[::2])[::-1]
    output = np.empty(shape, object)
    for index in np.ndindex(shape):
        axes = zip(index, befores, input.shape, strict=True)
        spot = tuple(BEYOND_THE_EDGE[mode](i - before, size) for i, before, size in axes)
        inside = all(0 <= i < size for i, size in zip(spot, input.shape, strict=True))
        output[index] = input[spot] if inside else mp.mpf(value)
    return output


DEFINITIONS = {
    "scatter": lambda **arguments: scattered(**arguments, fold=lambda xs: xs[-1]),
    "scatter_add": lambda **arguments: scattered(**arguments, fold=mp.fsum),
    "scatter_reduce": lambda reduce, **arguments: scattered(**arguments, fold=FOLDS[reduce]),
    "index_add": index_add,
    "index_put": index_put,
    "gather": gather,
    "index_select": lambda input, index, dim: input.take(index, dim),
    "embedding": lambda input, weight, padding_idx, scale_grad_by_freq: weight[input],
    "embedding_bag": embedding_bag,
    "pad": pad,
    "transpose": lambda input, dim0, dim1: input.swapaxes(dim0, dim1),
}
