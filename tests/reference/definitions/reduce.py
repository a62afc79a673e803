"""Reductions, scans and sorting."""

import math

import mpmath as mp
import numpy as np

from .elementwise import each


def along(function):
    def reduce(input, dim, keepdim, **params):
        axes = [axis % input.ndim for axis in dim]
        rows = np.moveaxis(input, axes, range(-len(axes), 0)).reshape(
            -1, math.prod(input.shape[a] for a in axes)
        )
        return np.array([function(list(row), **params) for row in rows])

    return reduce


def mean(xs):
    return mp.fsum(xs) / len(xs)


def variance(xs, correction=0):
    return mp.fsum((x - mean(xs)) ** 2 for x in xs) / (len(xs) - correction)


def softmax(input, dim):
    weights = each(mp.exp)(input)
    return weights / weights.sum(dim if input.ndim else (), keepdims=True)


def log_softmax(input, dim):
    return each(mp.log)(softmax(input, dim))


def norm(xs, ord):
    sizes = [abs(x) for x in xs]
    if math.isinf(ord):
        return max(sizes) if ord > 0 else min(sizes)
    if ord == 0:
        return mp.mpf(sum(size > 0 for size in sizes))
    return mp.fsum(size**ord for size in sizes) ** (1 / mp.mpf(ord))


def position_of(best):
    def position(input, dim, keepdim):
        axes = range(input.ndim) if dim is None else [dim]
        return along(lambda xs: xs.index(best(xs)))(input, axes, keepdim)

    return position


def topk(input, k, dim, largest, sorted):
    order = np.argsort(-input if largest else input, dim).take(range(k), dim)
    return {"output": np.take_along_axis(input, order, dim), "indices": order}


def normalize(input, p, dim, eps):
    def row(xs):
        return xs / max(norm(list(xs), p), eps)

    return np.apply_along_axis(row, dim, input)


DEFINITIONS = {
    "normalize": normalize,
    "cosine_similarity": lambda x1, x2, dim, eps: (
        normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)
    ).sum(dim),
    "logcumsumexp": lambda input, dim: each(mp.log)(np.cumsum(each(mp.exp)(input), dim)),
    **dict.fromkeys(("sum", "nansum"), along(mp.fsum)),
    "mean": along(mean),
    "var": along(variance),
    "std": along(lambda xs, correction: mp.sqrt(variance(xs, correction))),
    "amax": along(max),
    "amin": along(min),
    "argmax": position_of(max),
    "argmin": position_of(min),
    "vector_norm": along(norm),
    "logsumexp": along(lambda xs: mp.log(mp.fsum(map(mp.exp, xs)))),
    "softmax": softmax,
    "log_softmax": log_softmax,
    "cumsum": lambda input, dim: np.cumsum(input, dim),
    "cumprod": lambda input, dim: np.cumprod(input, dim),
    "prod": lambda input, dim, keepdim: np.prod(input, dim),
    "sort": lambda input, dim, descending, stable: topk(
        input, input.shape[dim], dim, descending, True
    ),
    "topk": topk,
}
