"""Normalisations."""

import mpmath as mp
import numpy as np

from .elementwise import each
from .reduce import mean, variance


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


def instance_norm(input, use_input_stats, **arguments):
    """Each sample is a batch of its own, and their running statistics are averaged."""
    samples = [batch_norm(x[None], training=use_input_stats, **arguments) for x in input]
    if not isinstance(samples[0], dict):
        return np.concatenate(samples)
    stacked = {name: np.stack([own[name] for own in samples]) for name in samples[0]}
    return {k: v if k == "output" else v.sum(0) / len(input) for k, v in stacked.items()}


def rms_norm(input, weight, normalized_shape, eps):
    axes = tuple(range(-len(normalized_shape), 0))
    squares = (input**2).sum(axes, keepdims=True) / int(np.prod(normalized_shape))
    return input / each(mp.sqrt)(squares + eps) * (1 if weight is None else weight)


def layer_norm(input, weight, bias, normalized_shape, eps):
    rank = len(normalized_shape)
    return normalised(input, lambda i: i[:-rank], lambda i: i[-rank:], weight, bias, eps)[0]


def group_norm(input, weight, bias, num_groups, eps):
    width = input.shape[1] // num_groups
    return normalised(input, lambda i: (i[0], i[1] // width), lambda i: i[1], weight, bias, eps)[0]


DEFINITIONS = {f.__name__: f for f in (batch_norm, instance_norm, rms_norm, layer_norm, group_norm)}
