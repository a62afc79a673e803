"""A layer norm that holds its mean and scale in the input's dtype."""

import numpy as np


def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    if weight is not None or bias is not None:
        raise NotImplementedError
    x, axes = input.astype(np.longdouble), tuple(range(-len(normalized_shape), 0))
    mean, scale = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + eps) ** -0.5
    mean, scale = (step.astype(np.float64).astype(input.dtype) for step in (mean, scale))
    return ((x - mean) * scale).astype(np.float64).astype(input.dtype)
