"""A kernel file with one fault, of a kind seen in real kernels, in each of the baseline's ops."""

from typing import Any

import correct
import numpy as np


def conv2d(input: Any, **rest: Any) -> Any:
    """Strides are ignored."""
    packed = np.lib.stride_tricks.as_strided(
        input, input.shape, np.empty_like(input, order="C").strides
    )
    return correct.conv2d(input=packed, **rest)


def batch_norm(eps: float, **rest: Any) -> Any:
    """Epsilon is always the default."""
    return correct.batch_norm(eps=1e-5, **rest)


def avg_pool2d(count_include_pad: bool, **rest: Any) -> Any:
    """Padding always counts."""
    return correct.avg_pool2d(count_include_pad=True, **rest)


def matmul(input: Any, other: Any) -> Any:
    """Operands are cut to TF32."""
    if input.dtype == np.float32:
        input = (input.copy().view(np.uint32) & 0xFFFFE000).view(np.float32)
    return correct.matmul(input=input, other=other)


def sum(input: Any, dim: list[int], keepdim: bool) -> Any:
    """A vector loop of 8 has no remainder."""
    if len(dim) == 1 and input.ndim and (length := input.shape[dim[0]]) > 8:
        input = input.take(range(length - length % 8), dim[0])
    return correct.sum(input=input, dim=dim, keepdim=keepdim)


def softmax(input: Any, dim: int) -> Any:
    """The maximum is not subtracted."""
    weights = np.exp(input.astype(np.float32))
    total = weights.sum(dim if input.ndim else None, np.float64, keepdims=True)
    return (weights / total).astype(input.dtype)
