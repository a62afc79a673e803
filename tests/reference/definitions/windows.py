"""Convolution and pooling."""

import itertools
import math

import mpmath as mp
import numpy as np

from .reduce import mean


def pool(input, shape, combine, kernel_size, stride, padding, dilation=(1, 1, 1)):
    rank = len(kernel_size)
    output, plane = np.empty(shape, object), input.shape[-rank:]
    for index in np.ndindex(shape):
        axes = zip(index[-rank:], kernel_size, stride, padding, dilation, strict=False)
        spots = list(
            itertools.product(*([o * s - p + t * d for t in range(k)] for o, k, s, p, d in axes))
        )
        inside = [
            input[*index[:-rank], *spot]
            for spot in spots
            if all(0 <= i < n for i, n in zip(spot, plane, strict=True))
        ]
        padded = sum(
            all(i < n + p for i, n, p in zip(spot, plane, padding, strict=True)) for spot in spots
        )
        output[index] = combine(inside, padded)
    return output


def adaptive(combine):
    def pooled(input, shape, output_size):
        rank, output = len(output_size), np.empty(shape, object)
        for index in np.ndindex(shape):
            axes = zip(index[-rank:], input.shape[-rank:], output_size, strict=True)
            window = (slice(o * n // m, math.ceil((o + 1) * n / m)) for o, n, m in axes)
            output[index] = combine(list(input[*index[:-rank], *window].flat))
        return output

    return pooled


def avg_pool(input, shape, ceil_mode, count_include_pad, divisor_override=None, **geometry):
    def average(inside, padded):
        return mp.fsum(inside) / (
            divisor_override or (padded if count_include_pad else len(inside))
        )

    return pool(input, shape, average, **geometry)


def with_indices(input, output, rank, wanted):
    """No two values are alike, so a maximum is found by its value."""
    if not wanted:
        return output
    indices = np.zeros(output.shape, int)
    for index in np.ndindex(output.shape):
        indices[index] = np.argmax(input[index[:-rank]] == output[index])
    return {"output": output, "indices": indices}


def max_pool(input, shape, ceil_mode, return_indices, **geometry):
    output = pool(input, shape, lambda inside, padded: max(inside, default=mp.mpf(0)), **geometry)
    return with_indices(input, output, len(geometry["kernel_size"]), return_indices)


def adaptive_max_pool(input, shape, output_size, return_indices):
    output = adaptive(max)(input, shape, output_size)
    return with_indices(input, output, len(output_size), return_indices)


def conv(input, weight, bias, shape, stride, padding, dilation, groups, output_padding=None):
    if padding == "same":
        padding = [d * (k - 1) // 2 for d, k in zip(dilation, weight.shape[2:], strict=True)]
    if input.ndim < weight.ndim:
        input, shape = input[None], (1, *shape)
    output = np.full(shape, mp.mpf(0))
    image, features = (input, output) if output_padding is None else (output, input)
    for n, k, *position in np.ndindex(features.shape):
        for c, *tap in np.ndindex(weight.shape[1:]):
            spot = [
                o * s - p + t * d
                for o, s, p, t, d in zip(position, stride, padding, tap, dilation, strict=True)
            ]
            if all(0 <= i < size for i, size in zip(spot, image.shape[2:], strict=True)):
                pixel = (n, k // (len(weight) // groups) * weight.shape[1] + c, *spot)
                source, target = (pixel, (n, k, *position))[:: 1 if output_padding is None else -1]
                output[target] += input[source] * weight[k, c, *tap]
    return output if bias is None else output + bias.reshape(-1, *[1] * (weight.ndim - 2))


FAMILIES = {
    "avg_pool": avg_pool,
    "max_pool": max_pool,
    "adaptive_avg_pool": adaptive(mean),
    "adaptive_max_pool": adaptive_max_pool,
    "conv": conv,
    "conv_transpose": conv,
}
DEFINITIONS = {f"{name}{rank}d": own for name, own in FAMILIES.items() for rank in (1, 2, 3)}
