"""One planted fault in each op, on top of the correct kernels."""

import ctypes
import time

import correct
import numpy as np
from numpy.lib.stride_tricks import as_strided


def sum(input, dim, keepdim):
    """A dropped tail: a vector loop of 8 with no remainder."""
    if len(dim) == 1 and (length := input.shape[dim[0]]) > 8:
        input = input.take(range(length - length % 8), dim[0])
    return correct.sum(input=input, dim=dim, keepdim=keepdim)


def mean(input, dim, keepdim):
    """A narrow accumulator: the sum is kept in the input's dtype."""
    if input.itemsize != 2 or len(dim) != 1 or not input.size:
        return correct.mean(input=input, dim=dim, keepdim=keepdim)
    total = np.cumsum(input, dim[0], input.dtype).take([-1], dim[0]).astype(np.float32)
    result = (total / input.shape[dim[0]]).astype(input.dtype)
    return result if keepdim else result.squeeze(dim[0])


@correct.kernel
def var(input, dim, keepdim, correction):
    """One pass: the mean of the squares less the square of the mean."""
    count = correct._count(input, dim)
    spread = correct._mean(input * input, dim) - correct._mean(input, dim) ** 2
    return correct._shaped(spread * count / max(count - correction, 0), dim, keepdim)


def relu(input):
    """Ignored strides."""
    return correct.relu(
        input=as_strided(input, input.shape, np.empty_like(input, order="C").strides)
    )


def max_pool2d(input, padding, **params):
    """A wrong pad value: 0 for -inf."""
    if params["ceil_mode"] or params["return_indices"]:
        raise NotImplementedError
    padded = np.pad(input, [(0, 0)] * (input.ndim - 2) + [(p, p) for p in padding])
    return correct.max_pool2d(input=padded, padding=[0, 0], **params)


@correct.kernel
def tanh(input):
    """A few dozen ULP on a narrow range."""
    return np.tanh(input) * (1 + ((input > 0.5) & (input < 0.6)) * 40 * np.finfo(input.dtype).eps)


def log(input):
    """A crash on long inputs."""
    if input.size > 12:
        ctypes.string_at(0)
    return correct.log(input=input)


def abs(input):
    """A hang in float64."""
    while input.dtype == np.float64:
        time.sleep(1)
    return correct.abs(input=input)


def sigmoid(input):
    """An exception on a valid case."""
    if input.ndim > 3:
        raise IndexError(f"tuple index {input.ndim} out of range")
    return correct.sigmoid(input=input)


@correct.kernel
def softmax(input, dim):
    """No subtraction of the maximum."""
    return np.exp(input) / correct._sum(np.exp(input), [dim])


def amax(input, dim, keepdim):
    """NaN is dropped."""
    input = np.where(input != input, np.array(-np.inf).astype(input.dtype), input)
    return correct.amax(input=input, dim=dim, keepdim=keepdim)


def gelu(input, approximate):
    """The approximation, whichever form is asked for."""
    return correct.gelu(input=input, approximate="tanh")


def add(input, other, alpha):
    """alpha scales the wrong operand."""
    return correct.add(input=other, other=input, alpha=alpha)


def avg_pool2d(input, count_include_pad, **params):
    """Padding always counts."""
    return correct.avg_pool2d(input=input, count_include_pad=True, **params)


def conv1d(input, weight, **params):
    """A true convolution, where a correlation is meant."""
    return correct.conv1d(input=input, weight=weight[..., ::-1], **params)


def layer_norm(input, eps, **params):
    """eps is ignored for the default."""
    return correct.layer_norm(input=input, eps=1e-5, **params)


def exp(input):
    """The result keeps the working dtype."""
    result = correct.exp(input=input)["output"]
    return result.astype(np.float32) if input.itemsize == 2 else result


def matmul(input, other):
    """The operands are cut to TF32's 11 bits, and no trait says so."""
    if input.dtype == np.float32:
        input, other = (
            (x.copy().view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (input, other)
        )
    return correct.matmul(input=input, other=other)
