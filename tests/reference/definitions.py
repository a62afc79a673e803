"""Each op's textbook definition, one element at a time, over arrays of mpmath numbers."""

import itertools
import math

import mpmath as mp
import numpy as np


def each(function):
    return lambda input: np.vectorize(function, otypes=[object])(input)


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


def gelu(input, approximate):
    if approximate == "none":
        return each(lambda x: x * mp.ncdf(x))(input)
    k = mp.sqrt(2 / mp.pi)
    return each(lambda x: x / 2 * (1 + mp.tanh(k * (x + mp.mpf("0.044715") * x**3))))(input)


def div(input, other, rounding_mode):
    return each(
        {None: mp.mpf, "floor": mp.floor, "trunc": lambda q: mp.mpf(int(q))}[rounding_mode]
    )(input / other)


def softmax(input, dim):
    weights = each(mp.exp)(input)
    return weights / weights.sum(dim if input.ndim else (), keepdims=True)


def normalised(input, peers, parameter, weight, bias, eps, statistics=None):
    """`peers` names the group of an index, and `parameter` its index in the weight."""
    groups, output = {}, np.empty(input.shape, object)
    for index in np.ndindex(input.shape):
        groups.setdefault(peers(index), []).append(input[index])
    moments = statistics or {key: (mean(xs), variance(xs)) for key, xs in groups.items()}
    for index in np.ndindex(input.shape):
        mu, var = moments[peers(index)]
        unit = (input[index] - mu) / mp.sqrt(var + eps)
        scale = 1 if weight is None else weight[parameter(index)]
        output[index] = unit * scale + (0 if bias is None else bias[parameter(index)])
    return output, groups


def batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps):
    given = None if training else dict(enumerate(zip(running_mean, running_var, strict=True)))
    output, groups = normalised(input, lambda i: i[1], lambda i: i[1], weight, bias, eps, given)
    if not training or running_mean is None:
        return output
    m = mp.mpf(momentum)
    return {
        "output": output,
        "running_mean": running_mean * (1 - m) + [m * mean(xs) for xs in groups.values()],
        "running_var": running_var * (1 - m) + [m * variance(xs, 1) for xs in groups.values()],
    }


def layer_norm(input, weight, bias, normalized_shape, eps):
    rank = len(normalized_shape)
    return normalised(input, lambda i: i[:-rank], lambda i: i[-rank:], weight, bias, eps)[0]


def group_norm(input, weight, bias, num_groups, eps):
    width = input.shape[1] // num_groups
    return normalised(input, lambda i: (i[0], i[1] // width), lambda i: i[1], weight, bias, eps)[0]


def pool(input, shape, combine, kernel_size, stride, padding, dilation=(1, 1)):
    output, plane = np.empty(shape, object), input.shape[-2:]
    for *leading, y, x in np.ndindex(shape):
        lines = [
            [o * s - p + t * d for t in range(k)]
            for o, k, s, p, d in zip((y, x), kernel_size, stride, padding, dilation, strict=True)
        ]
        spots = list(itertools.product(*lines))
        inside = [
            input[*leading, i, j] for i, j in spots if 0 <= i < plane[0] and 0 <= j < plane[1]
        ]
        padded = sum(i < plane[0] + padding[0] and j < plane[1] + padding[1] for i, j in spots)
        output[*leading, y, x] = combine(inside, padded)
    return output


def avg_pool2d(input, shape, ceil_mode, count_include_pad, divisor_override, **geometry):
    def average(inside, padded):
        return mp.fsum(inside) / (
            divisor_override or (padded if count_include_pad else len(inside))
        )

    return pool(input, shape, average, **geometry)


def max_pool2d(input, shape, ceil_mode, return_indices, **geometry):
    return pool(input, shape, lambda inside, padded: max(inside, default=mp.mpf(0)), **geometry)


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


def scatter_add(input, index, src, dim):
    output = input.copy()
    for place in np.ndindex(index.shape):
        target = list(place)
        target[dim] = index[place]
        output[tuple(target)] += src[place]
    return output


def index_add(input, index, source, dim, alpha):
    output = np.moveaxis(input.copy(), dim, 0)
    for target, row in zip(index, np.moveaxis(source, dim, 0), strict=True):
        output[target] += row * alpha
    return np.moveaxis(output, 0, dim)


def index_put(input, indices, values, accumulate):
    assert accumulate
    return index_add(input, indices, np.broadcast_to(values, input[indices].shape), 0, 1)


DEFINITIONS = {
    "scatter_add": scatter_add,
    "index_add": index_add,
    "index_put": index_put,
    "add": lambda input, other, alpha: input + other * mp.mpf(alpha),
    "mul": lambda input, other: input * other,
    "div": div,
    "abs": each(abs),
    "exp": each(mp.exp),
    "log": each(mp.log),
    "tanh": each(mp.tanh),
    "sigmoid": each(lambda x: 1 / (1 + mp.exp(-x))),
    "relu": each(lambda x: max(x, mp.mpf(0))),
    "gelu": gelu,
    "sum": along(mp.fsum),
    "mean": along(mean),
    "var": along(variance),
    "amax": along(max),
    "logsumexp": along(lambda xs: mp.log(mp.fsum(map(mp.exp, xs)))),
    "softmax": softmax,
    "log_softmax": lambda input, dim: each(mp.log)(softmax(input, dim)),
    "matmul": lambda input, other: input @ other,
    "linear": lambda input, weight, bias: input @ weight.T + (0 if bias is None else bias),
    "addmm": lambda input, mat1, mat2, beta, alpha: (
        input * mp.mpf(beta) + (mat1 @ mat2) * mp.mpf(alpha)
    ),
    "batch_norm": batch_norm,
    "layer_norm": layer_norm,
    "group_norm": group_norm,
    "avg_pool2d": avg_pool2d,
    "max_pool2d": max_pool2d,
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "conv_transpose2d"), conv),
}
