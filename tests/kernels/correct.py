"""Correct float kernels for every op, written apart from the reference.

They work in float32 (float64 for float64), fold means into a scale and a shift, take arbitrary
subgradients, and add up in the order that ORDER names. None of that may raise an alarm.
"""

import builtins
import itertools
import math
import os

import numpy as np

ORDER = os.environ.get("SUM_ORDER", "lanes")
BLOCK = 256


def _sequential(rows):
    return np.cumsum(rows, axis=-1)[..., -1]


def _split(rows, width):
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % width)])
    return padded.reshape(*rows.shape[:-1], padded.shape[-1] // width, width)


def _add_up(rows):
    """Along the last axis. Long rows go in blocks, as in any accurate kernel."""
    if rows.shape[-1] == 0:
        return np.zeros(rows.shape[:-1], rows.dtype)
    if rows.shape[-1] > 1024:
        return _add_up(_add_up(_split(rows, BLOCK)))
    if ORDER == "pairwise":
        while rows.shape[-1] > 1:
            rows = _sequential(_split(rows, 2))
        return rows[..., 0]
    if ORDER == "lanes":
        return _sequential(_sequential(_split(rows, 8).swapaxes(-1, -2)))
    return _sequential(rows[..., ::-1])


def _sum(x, axes, keepdim=True):
    axes = sorted(axis % x.ndim for axis in axes) if x.ndim else []
    kept = [n for axis, n in enumerate(x.shape) if axis not in axes]
    rows = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    total = _add_up(rows.reshape(*kept, math.prod(x.shape[axis] for axis in axes)))
    return np.expand_dims(total, axes) if keepdim else total


def _count(x, axes):
    return x.dtype.type(math.prod(x.shape[axis] for axis in axes) if x.ndim else 1)


def _mean(x, axes):
    return _sum(x, axes) * (1 / _count(x, axes))


def _sum_to(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    return _sum(x, [a for a in range(x.ndim) if padded[a] != x.shape[a]]).reshape(shape)


def _dot(a, b):
    return _add_up(a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :])


def kernel(function):
    """Widen the arrays on the way in, and round once on the way out."""

    def run(**arguments):
        arrays = {k: v for k, v in arguments.items() if isinstance(v, np.ndarray)}
        dtype = arrays["input"].dtype
        if dtype.kind == "i" or ("other" in arrays and arrays["other"].dtype != dtype):
            raise NotImplementedError
        working = np.float64 if dtype == np.float64 else np.float32
        arrays = {k: v for k, v in arrays.items() if v.dtype.kind != "i"}
        result = function(**arguments | {k: v.astype(working) for k, v in arrays.items()})
        if not isinstance(result, dict):
            result = {"grad_input" if "grad_output" in arrays else "output": result}
        like = {"output": dtype, "indices": np.int64} | {k: v.dtype for k, v in arrays.items()}
        like |= {f"grad_{k}": v.dtype for k, v in arrays.items()}
        return {k: np.asarray(v).astype(like[k]) for k, v in result.items() if k in like}

    return run


def _sigmoid(x):
    return 1 / (1 + np.exp(-x))


def _gelu_parts(x, approximate):
    """The cumulative distribution and its slope."""
    if approximate == "none":
        import scipy.special  # Slow, and a worker that keeps crashing imports this file often.

        return 0.5 * (1 + scipy.special.erf(x * 0.5**0.5)), np.exp(-x * x / 2) * (
            2 * math.pi
        ) ** -0.5
    k = (2 / math.pi) ** 0.5
    t = np.tanh(k * (x + 0.044715 * x**3))
    return 0.5 * (1 + t), 0.5 * (1 - t * t) * k * (1 + 0.134145 * x * x)


def _elementwise(forward, slope):
    def backward(grad_output, input):
        return grad_output * slope(input)

    return kernel(lambda input: forward(input)), kernel(backward)


exp, exp_backward = _elementwise(np.exp, np.exp)
tanh, tanh_backward = _elementwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2)
sigmoid, sigmoid_backward = _elementwise(_sigmoid, lambda x: _sigmoid(x) * (1 - _sigmoid(x)))
abs, abs_backward = _elementwise(np.abs, lambda x: np.where(x == 0, -0.5, np.sign(x)))
relu, relu_backward = _elementwise(lambda x: np.maximum(x, 0), lambda x: x >= 0)
log = kernel(lambda input: np.log(input))
log_backward = kernel(lambda grad_output, input: grad_output / input)
gelu = kernel(lambda input, approximate: input * _gelu_parts(input, approximate)[0])
add = kernel(lambda input, other, alpha: input + alpha * other)
mul = kernel(lambda input, other: input * other)


@kernel
def gelu_backward(grad_output, input, approximate):
    cdf, slope = _gelu_parts(input, approximate)
    return grad_output * (cdf + input * slope)


def _both(input, other, first, second):
    return {"grad_input": _sum_to(first, input.shape), "grad_other": _sum_to(second, other.shape)}


@kernel
def add_backward(grad_output, input, other, alpha):
    return _both(input, other, grad_output, alpha * grad_output)


@kernel
def mul_backward(grad_output, input, other):
    return _both(input, other, grad_output * other, grad_output * input)


@kernel
def div(input, other, rounding_mode):
    return {None: np.asarray, "floor": np.floor, "trunc": np.trunc}[rounding_mode](input / other)


@kernel
def div_backward(grad_output, input, other, rounding_mode):
    if rounding_mode:
        return {"grad_input": np.zeros_like(input), "grad_other": np.zeros_like(other)}
    return _both(input, other, grad_output / other, -grad_output * (input / other / other))


def _shaped(kept, dim, keepdim):
    return kept if keepdim or not dim else kept.squeeze(tuple(dim))


def _spread(grad, input, dim, keepdim):
    return np.broadcast_to(grad if keepdim else np.expand_dims(grad, tuple(dim)), input.shape)


def _peak(x, dim):
    return x.max(tuple(dim) if x.ndim else (), keepdims=True, initial=-np.inf)


def _logsumexp(x, dim):
    peak = np.nan_to_num(_peak(x, dim), nan=0, posinf=0, neginf=0)
    return np.log(_sum(np.exp(x - peak), dim)) + peak


def _softmax(x, dim):
    weights = np.exp(x - _peak(x, [dim]))
    return weights * (1 / _sum(weights, [dim]))


sum = kernel(lambda input, dim, keepdim: _sum(input, dim, keepdim))
mean = kernel(lambda input, dim, keepdim: _shaped(_mean(input, dim), dim, keepdim))
amax = kernel(lambda input, dim, keepdim: _shaped(_peak(input, dim), dim, keepdim))
logsumexp = kernel(lambda input, dim, keepdim: _shaped(_logsumexp(input, dim), dim, keepdim))
softmax = kernel(lambda input, dim: _softmax(input, dim))
sum_backward = kernel(lambda grad_output, input, **how: _spread(grad_output, input, **how))


@kernel
def mean_backward(grad_output, input, dim, keepdim):
    return _spread(grad_output, input, dim, keepdim) / _count(input, dim)


@kernel
def var(input, dim, keepdim, correction):
    squares = _sum((input - _mean(input, dim)) ** 2, dim)
    return _shaped(squares / builtins.max(_count(input, dim) - correction, 0), dim, keepdim)


@kernel
def var_backward(grad_output, input, dim, keepdim, correction):
    scale = 2 / (_count(input, dim) - correction)
    return scale * _spread(grad_output, input, dim, keepdim) * (input - _mean(input, dim))


@kernel
def amax_backward(grad_output, input, dim, keepdim):
    tied = (input == _peak(input, dim)).astype(input.dtype)
    return _spread(grad_output, input, dim, keepdim) * (tied / _sum(tied, dim))


@kernel
def logsumexp_backward(grad_output, input, dim, keepdim):
    return _spread(grad_output, input, dim, keepdim) * np.exp(input - _logsumexp(input, dim))


@kernel
def softmax_backward(grad_output, input, dim):
    output = _softmax(input, dim)
    return output * (grad_output - _sum(grad_output * output, [dim]))


@kernel
def log_softmax(input, dim):
    shifted = input - _peak(input, [dim])
    return shifted - np.log(_sum(np.exp(shifted), [dim]))


@kernel
def log_softmax_backward(grad_output, input, dim):
    return grad_output - _softmax(input, dim) * _sum(grad_output, [dim])


def _as_matrices(a, b):
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b


@kernel
def matmul(input, other):
    lost = [-2] * (input.ndim == 1) + [-1] * (other.ndim == 1)
    return _dot(*_as_matrices(input, other)).squeeze(tuple(lost))


@kernel
def matmul_backward(grad_output, input, other):
    a, b = _as_matrices(input, other)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    grad = grad_output.reshape(*batch, a.shape[-2], b.shape[-1])
    return {
        "grad_input": _sum_to(_dot(grad, b.swapaxes(-1, -2)), a.shape).reshape(input.shape),
        "grad_other": _sum_to(_dot(a.swapaxes(-1, -2), grad), b.shape).reshape(other.shape),
    }


@kernel
def linear(input, weight, bias):
    return _add_up(input[..., None, :] * weight) + (0 if bias is None else bias)


@kernel
def linear_backward(grad_output, input, weight, bias):
    rows = math.prod(input.shape[:-1])
    grad = grad_output.reshape(rows, len(weight))
    return {
        "grad_input": _dot(grad, weight).reshape(input.shape),
        "grad_weight": _dot(grad.T, input.reshape(rows, weight.shape[1])),
        "grad_bias": _add_up(grad.T),
    }


@kernel
def addmm(input, mat1, mat2, beta, alpha):
    return alpha * _dot(mat1, mat2) + (beta * input if beta else 0)


@kernel
def addmm_backward(grad_output, input, mat1, mat2, beta, alpha):
    return {
        "grad_input": beta * _sum_to(grad_output, input.shape),
        "grad_mat1": alpha * _dot(grad_output, mat2.T),
        "grad_mat2": alpha * _dot(mat1.T, grad_output),
    }


def _normalise(x, axes, shape, weight, bias, eps, grad=None, statistics=None):
    mu = statistics[0] if statistics else _mean(x, axes)
    variance = statistics[1] if statistics else _mean((x - mu) ** 2, axes)
    rstd = 1 / np.sqrt(variance + eps)
    gamma = 1 if weight is None else weight.reshape(shape)
    if grad is None:
        shift = (0 if bias is None else bias.reshape(shape)) - mu * (rstd * gamma)
        return x * (rstd * gamma) + shift, mu, variance
    grad, unit = grad.reshape(x.shape), (x - mu) * rstd
    inner = grad * gamma
    if not statistics:
        inner = inner - _mean(inner, axes) - unit * _mean(inner * unit, axes)
    return inner * rstd, _sum_to(grad * unit, shape), _sum_to(grad, shape)


def _norm_outputs(results, input, parameter_shape, grad):
    if grad is None:
        return {"output": results[0].reshape(input.shape)}
    names, shapes = (
        ("grad_input", "grad_weight", "grad_bias"),
        (input.shape, *[parameter_shape] * 2),
    )
    return {k: r.reshape(s) for k, r, s in zip(names, results, shapes, strict=True)}


@kernel
def batch_norm(
    input, running_mean, running_var, weight, bias, training, momentum, eps, grad_output=None
):
    channels = input.shape[1]
    x, shape = input.reshape(len(input), channels, math.prod(input.shape[2:])), (1, channels, 1)
    given = None if training else (running_mean.reshape(shape), running_var.reshape(shape))
    results = _normalise(x, (0, 2), shape, weight, bias, eps, grad_output, given)
    outputs = _norm_outputs(results, input, (channels,), grad_output)
    if grad_output is None and training and running_mean is not None and x.size:
        count = _count(x, (0, 2))
        unbiased = results[2].ravel() * (count / (count - 1))
        outputs["running_mean"] = (1 - momentum) * running_mean + momentum * results[1].ravel()
        outputs["running_var"] = (1 - momentum) * running_var + momentum * unbiased
    return outputs


@kernel
def layer_norm(input, weight, bias, normalized_shape, eps, grad_output=None):
    width = math.prod(normalized_shape)
    results = _normalise(input.reshape(-1, width), (1,), (1, width), weight, bias, eps, grad_output)
    return _norm_outputs(results, input, normalized_shape, grad_output)


@kernel
def group_norm(input, weight, bias, num_groups, eps, grad_output=None):
    shape = (1, num_groups, input.shape[1] // num_groups, 1)
    x = input.reshape(len(input), *shape[1:3], math.prod(input.shape[2:]))
    results = _normalise(x, (2, 3), shape, weight, bias, eps, grad_output)
    return _norm_outputs(results, input, input.shape[1:2], grad_output)


batch_norm_backward, layer_norm_backward, group_norm_backward = batch_norm, layer_norm, group_norm


def _taps(sizes, counts, kernel_size, stride, padding, dilation):
    """[position, tap]: the flat index that each tap reads, or -1 in the padding."""
    columns = []
    for tap in itertools.product(*map(range, kernel_size)):
        lines = [
            np.arange(n) * s - p + t * d
            for n, s, p, t, d in zip(counts, stride, padding, tap, dilation, strict=True)
        ]
        grid = np.meshgrid(*lines, indexing="ij")
        inside = np.all([(g >= 0) & (g < n) for g, n in zip(grid, sizes, strict=True)], axis=0)
        columns.append(np.where(inside, np.ravel_multi_index(grid, sizes, "clip"), -1).ravel())
    return np.stack(columns, axis=-1)


def _gather(x, taps, fill=0):
    return np.concatenate([x, np.full((*x.shape[:-1], 1), fill, x.dtype)], axis=-1)[..., taps]


def _scatter(parts, taps, size):
    total = np.zeros((*parts.shape[:-2], size + 1), parts.dtype)
    for tap in reversed(range(taps.shape[1])):
        total[..., taps[:, tap]] += parts[..., tap]
    return total[..., :-1]


def _pool(input, kernel_size, stride, padding, ceil_mode, dilation=(1, 1)):
    sizes, counts = input.shape[-2:], []
    for n, k, s, p, d in zip(sizes, kernel_size, stride, padding, dilation, strict=True):
        count = (n + 2 * p - d * (k - 1) - 1 + (s - 1) * ceil_mode) // s + 1
        counts.append(count - (ceil_mode and (count - 1) * s >= n + p))
    if math.prod(kernel_size) > 5000:
        raise NotImplementedError
    planes = input.reshape(*input.shape[:-2], math.prod(sizes))
    return planes, _taps(sizes, counts, kernel_size, stride, padding, dilation), counts


@kernel
def avg_pool2d(input, count_include_pad, divisor_override, grad_output=None, **geometry):
    planes, taps, counts = _pool(input, **geometry)
    counted = taps
    if count_include_pad:
        sizes = [n + 2 * p for n, p in zip(input.shape[-2:], geometry["padding"], strict=True)]
        counted = _taps(sizes, counts, geometry["kernel_size"], geometry["stride"], (0, 0), (1, 1))
    divisor = divisor_override or (counted >= 0).sum(-1).astype(input.dtype)
    if grad_output is None:
        return (_add_up(_gather(planes, taps)) / divisor).reshape(*input.shape[:-2], *counts)
    share = grad_output.reshape(*input.shape[:-2], len(taps)) / divisor
    parts = np.broadcast_to(share[..., None], (*share.shape, taps.shape[1]))
    return _scatter(parts, taps, planes.shape[-1]).reshape(input.shape)


@kernel
def max_pool2d(input, return_indices, grad_output=None, **geometry):
    planes, taps, counts = _pool(input, **geometry)
    windows, shape = _gather(planes, taps, -np.inf), (*input.shape[:-2], *counts)
    peak = windows.max(-1, keepdims=True)
    last = np.where(((windows == peak) | np.isnan(windows)) & (taps >= 0), taps, -1).max(-1)
    if grad_output is None:
        return {"output": peak.reshape(shape), "indices": last.reshape(shape)}
    parts = np.where(taps == last[..., None], grad_output.reshape(*last.shape, 1), 0)
    return _scatter(parts, taps, planes.shape[-1]).reshape(input.shape)


avg_pool2d_backward, max_pool2d_backward = avg_pool2d, max_pool2d


@kernel
def _convolve(
    input, weight, bias, stride, padding, dilation, groups, output_padding=None, grad_output=None
):
    rank, transposed = weight.ndim - 2, output_padding is not None
    reach = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
    sizes = counts = input.shape[-rank:]
    if padding == "same":
        padding = [r // 2 for r in reach]
    elif transposed:
        sizes = [
            (counts[i] - 1) * stride[i] - 2 * padding[i] + reach[i] + output_padding[i] + 1
            for i in range(rank)
        ]
    else:
        counts = [(sizes[i] + 2 * padding[i] - reach[i] - 1) // stride[i] + 1 for i in range(rank)]
    taps = _taps(sizes, counts, weight.shape[2:], stride, padding, dilation)
    batch, (positions, width) = input.shape[: -rank - 1], taps.shape
    n, k, c = math.prod(batch), len(weight) // groups, weight.shape[1]
    filters = weight.reshape(groups, k, c * width)

    def columns(image):
        windows = _gather(image.reshape(n, groups, c, math.prod(sizes)), taps)
        return windows.swapaxes(-1, -2).reshape(n, groups, c * width, positions)

    def to_features(image):
        return _dot(filters, columns(image)).reshape(*batch, groups * k, *counts)

    def to_image(features):
        parts = _dot(filters.swapaxes(1, 2), features.reshape(n, groups, k, positions))
        parts = parts.reshape(n, groups * c, width, positions).swapaxes(-1, -2)
        return _scatter(parts, taps, math.prod(sizes)).reshape(*batch, groups * c, *sizes)

    forward, backward = (to_image, to_features) if transposed else (to_features, to_image)
    if grad_output is None:
        return forward(input) + (0 if bias is None else bias.reshape(-1, *[1] * rank))
    image, features = (grad_output, input) if transposed else (input, grad_output)
    per_sample = _dot(features.reshape(n, groups, k, positions), columns(image).swapaxes(-1, -2))
    others = [axis for axis in range(grad_output.ndim) if axis != len(batch)]
    return {
        "grad_input": backward(grad_output),
        "grad_weight": _sum(per_sample, [0]).reshape(weight.shape),
        "grad_bias": _sum(grad_output, others, keepdim=False),
    }


conv1d = conv2d = conv3d = conv_transpose2d = _convolve
conv1d_backward = conv2d_backward = conv3d_backward = conv_transpose2d_backward = _convolve


@kernel
def scatter_add(input, index, src, dim, grad_output=None):
    places = list(np.indices(index.shape))
    places[dim] = index
    if grad_output is not None:
        return {"grad_input": grad_output, "grad_src": grad_output[tuple(places)]}
    flat, added = np.ravel_multi_index(places, input.shape).ravel()[::-1], src.ravel()[::-1]
    partial = np.zeros((-(-len(flat) // BLOCK), input.size), input.dtype)
    np.add.at(partial, (np.arange(len(flat)) // BLOCK, flat), added)
    return input + _add_up(partial.T).reshape(input.shape)


@kernel
def index_add(input, index, source, dim, alpha, grad_output=None):
    if grad_output is not None:
        return {"grad_input": grad_output, "grad_source": alpha * grad_output.take(index, dim)}
    along = np.expand_dims(index, [axis for axis in range(input.ndim) if axis != dim % input.ndim])
    return scatter_add(
        input=input, index=np.broadcast_to(along, source.shape), src=alpha * source, dim=dim
    )


@kernel
def index_put(input, indices, values, accumulate, grad_output=None):
    if grad_output is not None:
        grads = {
            "grad_input": grad_output.copy(),
            "grad_values": _sum_to(grad_output[indices], values.shape),
        }
        if not accumulate:
            grads["grad_input"][indices] = 0
        return grads
    values = np.broadcast_to(values, input[indices].shape)
    if accumulate:
        return index_add(input=input, index=indices, source=values, dim=0, alpha=1)
    input[indices[::-1]] = values[::-1]
    return input


scatter_add_backward, index_add_backward, index_put_backward = scatter_add, index_add, index_put
