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
    def pooled(input, shape, output_size, return_indices=False):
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


def max_pool(input, shape, ceil_mode, return_indices, **geometry):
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


def pointwise(function):
    def apply(**arguments):
        arrays = [value for value in arguments.values() if isinstance(value, np.ndarray)]
        params = {k: v for k, v in arguments.items() if not isinstance(v, np.ndarray)}
        return np.vectorize(lambda *xs: mp.mpf(function(*xs, **params)), otypes=[object])(*arrays)

    return apply


def loss(function):
    def reduced(reduction, **arguments):
        losses = pointwise(function)(**arguments)
        divisor = {"mean": losses.size, "batchmean": len(losses)}.get(reduction, 1)
        return losses if reduction == "none" else losses.sum() / divisor

    return reduced


def clip(x, low, high):
    return min(max(x, -mp.inf if low is None else low), mp.inf if high is None else high)


def softplus(x):
    return mp.log(1 + mp.exp(x))


def huber(x, y, delta):
    return (x - y) ** 2 / 2 if abs(x - y) <= delta else delta * (abs(x - y) - mp.mpf(delta) / 2)


IN_MPMATH = (
    "sign sqrt expm1 log1p log10 sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc"
    " erfinv floor ceil atan2 hypot"
)
SCALAR = {
    **{name: getattr(mp, name) for name in IN_MPMATH.split()},
    "neg": lambda x: -x,
    "square": lambda x: x * x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "lgamma": lambda x: mp.log(abs(mp.gamma(x))),
    "sinc": mp.sincpi,
    "logit": lambda x: mp.log(x / (1 - x)),
    "round": mp.nint,
    "trunc": int,
    "frac": lambda x: x - int(x),
    "clamp": lambda x, min, max: clip(x, min, max),
    "sub": lambda x, y, alpha: x - alpha * y,
    "floor_divide": lambda x, y: mp.floor(x / y),
    "fmod": lambda x, y: x - y * int(x / y),
    "remainder": lambda x, y: x - y * mp.floor(x / y),
    **dict.fromkeys(("maximum", "fmax"), max),
    **dict.fromkeys(("minimum", "fmin"), min),
    "pow": mp.power,
    "xlogy": lambda x, y: x * mp.log(y),
    "copysign": lambda x, y: abs(x) * mp.sign(y),
    "logaddexp": lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
    "logaddexp2": lambda x, y: mp.log(2**x + 2**y, 2),
    "lerp": lambda x, y, w: x + w * (y - x),
    "relu6": lambda x: clip(x, 0, 6),
    "selu": lambda x: (
        mp.mpf("1.0507009873554804934193")
        * (x if x > 0 else mp.mpf("1.6732632423543772848170") * mp.expm1(x))
    ),
    "silu": lambda x: x / (1 + mp.exp(-x)),
    "mish": lambda x: x * mp.tanh(softplus(x)),
    "softsign": lambda x: x / (1 + abs(x)),
    "logsigmoid": lambda x: -softplus(-x),
    "hardsigmoid": lambda x: mp.mpf(clip(x + 3, 0, 6)) / 6,
    "hardswish": lambda x: x * clip(x + 3, 0, 6) / 6,
    "tanhshrink": lambda x: x - mp.tanh(x),
    "leaky_relu": lambda x, negative_slope: x if x > 0 else negative_slope * x,
    "elu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x),
    "celu": lambda x, alpha: x if x > 0 else alpha * mp.expm1(x / alpha),
    "softplus": lambda x, beta, threshold: x if x * beta > threshold else softplus(beta * x) / beta,
    "hardtanh": lambda x, min_val, max_val: clip(x, min_val, max_val),
    "softshrink": lambda x, lambd: x - clip(x, -lambd, lambd),
    "hardshrink": lambda x, lambd: x if abs(x) > lambd else 0,
    "threshold": lambda x, threshold, value: x if x > threshold else value,
}
LOSSES = {
    "mse_loss": lambda x, y: (x - y) ** 2,
    "l1_loss": lambda x, y: abs(x - y),
    "huber_loss": huber,
    "smooth_l1_loss": lambda x, y, beta: huber(x, y, beta) / beta if beta else abs(x - y),
    "kl_div": lambda x, y, log_target: mp.exp(y) * (y - x) if log_target else y * (mp.log(y) - x),
}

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
    **{
        f"{name}{rank}d": function
        for name, function in {
            "avg_pool": avg_pool,
            "max_pool": max_pool,
            "adaptive_avg_pool": adaptive(mean),
            "adaptive_max_pool": adaptive(max),
            "conv": conv,
            "conv_transpose": conv,
        }.items()
        for rank in (1, 2, 3)
    },
    **{name: pointwise(function) for name, function in SCALAR.items()},
    **{name: loss(function) for name, function in LOSSES.items()},
    "nansum": along(mp.fsum),
    "std": along(lambda xs, correction: mp.sqrt(variance(xs, correction))),
    "amin": along(min),
    "cumsum": lambda input, dim: np.cumsum(input, dim),
    "cumprod": lambda input, dim: np.cumprod(input, dim),
    "prod": lambda input, dim, keepdim: np.prod(input, dim),
    **dict.fromkeys(("mm", "bmm"), lambda input, mat2: input @ mat2),
    "mv": lambda input, vec: input @ vec,
    "dot": lambda input, tensor: input @ tensor,
    "einsum": lambda input, other, equation: np.einsum(
        equation, *[x for x in (input, other) if x is not None]
    ),
}
