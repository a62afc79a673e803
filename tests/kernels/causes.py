"""One planted fault in each op. Each docstring starts with the cause, or with None."""

import functools

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import special


def wide(function):
    """The function gets its tensors in float64, and its result is rounded once."""

    @functools.wraps(function)
    def call(**arguments):
        dtype = same_dtype(*arguments.values())
        given = {
            k: v.astype(float) if isinstance(v, np.ndarray) else v for k, v in arguments.items()
        }
        with np.errstate(all="ignore"):
            return np.asarray(function(**given)).astype(dtype)

    return call


def same_dtype(*arguments):
    dtypes = {x.dtype for x in arguments if isinstance(x, np.ndarray)}
    if len(dtypes) > 1:
        raise NotImplementedError
    return dtypes.pop()


def packed(x):
    return as_strided(x, x.shape, np.empty_like(x, order="C").strides)


def rows(x, dim):
    """With the reduced axis last."""
    dims = [dim] if isinstance(dim, int) else dim
    if len(dims) != 1 or not x.ndim or not x.size:
        raise NotImplementedError
    return np.moveaxis(x, dims[0], -1)


def kept(result, dim, keepdim):
    return np.expand_dims(result, dim[0]) if keepdim else result


def running(terms, dtype):
    return np.cumsum(terms.astype(dtype), -1, dtype)[..., -1] if terms.size else terms.sum(-1)


def via(dtype, x):
    return x.astype(dtype).astype(float)


def cos(input):
    """ignored_strides"""
    return np.cos(packed(input).astype(float)).astype(input.dtype)


def minimum(input, other):
    """ignored_strides: of the second operand."""
    return np.minimum(input, packed(other)).astype(same_dtype(input, other))


def neg(input):
    return -input


def neg_backward(grad_output, input):
    """ignored_strides: of the gradient."""
    return -packed(grad_output)


@wide
def leaky_relu(input, negative_slope):
    """ignored_parameter"""
    return np.where(input > 0, input, input * 0.01)


@wide
def sub(input, other, alpha):
    """ignored_parameter"""
    return input - other


@wide
def huber_loss(input, target, reduction, delta):
    """ignored_parameter"""
    gap = np.abs(input - target)
    loss = np.where(gap < 1, gap * gap / 2, gap - 0.5)
    return {"none": np.asarray, "sum": np.sum, "mean": np.mean}[reduction](loss)


@wide
def rms_norm(input, weight, normalized_shape, eps):
    """ignored_parameter: an optional input."""
    if eps is None:
        raise NotImplementedError
    axes = tuple(range(-len(normalized_shape), 0))
    return input / np.sqrt((input * input).mean(axes, keepdims=True) + eps)


@wide
def dot(input, tensor):
    """dropped_tail"""
    whole = len(input) // 16 * 16
    return input[:whole] @ tensor[:whole]


@wide
def amin(input, dim, keepdim):
    """dropped_tail: only beyond one block."""
    x = rows(input, dim)
    return kept(x[..., : x.shape[-1] // 4 * 4 or None].min(-1), dim, keepdim)


@wide
def silu(input):
    """dropped_tail: elements stay zero."""
    flat, whole = input.ravel(), input.size // 32 * 32
    result = np.zeros(input.size)
    result[:whole] = flat[:whole] * special.expit(flat[:whole])
    return result.reshape(input.shape)


def abs(input):
    """flushed_subnormals"""
    size = np.abs(input)
    return np.where(size < ml_dtypes.finfo(input.dtype).tiny, 0, size).astype(input.dtype)


@wide
def bmm(input, mat2):
    """narrow_operands"""
    return via(np.float16, input) @ via(np.float16, mat2)


@wide
def linear(input, weight, bias):
    """narrow_operands: the weight alone."""
    return input @ via(ml_dtypes.bfloat16, weight).T + (0 if bias is None else bias)


def std(input, dim, keepdim, correction):
    """one_pass_variance"""
    x = rows(input, dim)
    x, count = x.astype(np.promote_types(x.dtype, np.float32)), x.shape[-1]
    with np.errstate(all="ignore"):
        spread = np.maximum((x * x).mean(-1) - x.mean(-1) ** 2, 0)
        result = np.sqrt(spread * count / np.float32(max(count - correction, 0)))
    return kept(np.asarray(result), dim, keepdim).astype(input.dtype)


def layer_norm(input, weight, bias, normalized_shape, eps):
    """one_pass_variance"""
    if weight is not None or bias is not None:
        raise NotImplementedError
    x, axes = (
        input.astype(np.promote_types(input.dtype, np.float32)),
        tuple(range(-len(normalized_shape), 0)),
    )
    mean = x.mean(axes, keepdims=True)
    spread = np.maximum((x * x).mean(axes, keepdims=True) - mean * mean, 0)
    return ((x - mean) / np.sqrt(spread + x.dtype.type(eps))).astype(input.dtype)


def softsign(input):
    """narrow_intermediates"""
    one = input.dtype.type(1)
    return np.asarray(input * (one / (one + np.abs(input))))


def log_softmax(input, dim):
    """narrow_intermediates: the sum is wide."""
    shifted = rows(input, dim) - rows(input, dim).max(-1, keepdims=True)
    total = np.exp(shifted).astype(float).sum(-1, keepdims=True).astype(input.dtype)
    return np.moveaxis(shifted - np.log(total), -1, dim)


def mv(input, vec):
    """narrow_accumulator"""
    dtype = same_dtype(input, vec)
    return running(input.astype(float) * vec.astype(float), dtype).astype(dtype)


def l1_loss(input, target, reduction):
    """narrow_accumulator: four lanes of it."""
    dtype, gaps = same_dtype(input, target), np.abs(input.astype(float) - target.astype(float))
    if reduction == "none" or not gaps.size:
        raise NotImplementedError
    lanes = np.pad(gaps.ravel(), (0, -gaps.size % 4)).reshape(-1, 4).T
    total = running(lanes, dtype).astype(float).sum()
    return np.asarray(total / (gaps.size if reduction == "mean" else 1)).astype(dtype)


def sum(input, dim, keepdim):
    """narrow_accumulator: in float32."""
    return kept(running(rows(input, dim), ml_dtypes.bfloat16), dim, keepdim).astype(input.dtype)


def mean(input, dim, keepdim):
    """sequential_sum"""
    x = rows(input, dim)
    return kept(running(x, x.dtype) / x.dtype.type(x.shape[-1]), dim, keepdim)


def logsumexp(input, dim, keepdim):
    """unshifted_exponential"""
    x = rows(input, dim)
    with np.errstate(all="ignore"):
        return kept(np.asarray(np.log(np.exp(x).sum(-1))), dim, keepdim)


def hypot(input, other):
    """intermediate_overflow"""
    same_dtype(input, other)
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(input * input + other * other))


def maximum(input, other):
    """lost_nan"""
    return np.asarray(np.fmax(input, other)).astype(same_dtype(input, other))


def expm1(input):
    """cancellation"""
    with np.errstate(all="ignore"):
        return np.asarray(np.exp(input) - input.dtype.type(1))


@wide
def hardsigmoid(input):
    """float32_in_float64"""
    return np.clip(input + 3, 0, 6) * float(np.float32(1 / 6))


@wide
def sinh(input):
    """None: a factor that is a thousandth off."""
    return np.sinh(input) * 1.001


@wide
def mm(input, mat2):
    """None: the first term counts twice."""
    return input @ mat2 + input[:, :1] @ mat2[:1]


@wide
def cumsum(input, dim):
    """None: it runs backwards."""
    return np.moveaxis(np.cumsum(rows(input, dim)[..., ::-1], -1)[..., ::-1], -1, dim)


@wide
def erf(input):
    """None: the sign is lost."""
    return np.abs(special.erf(input))


@wide
def hardswish(input):
    """None: the last of more than 8 elements is halved."""
    result = np.array(input * np.clip(input + 3, 0, 6) / 6)
    result.flat[result.size - 1 :] /= 1 + (result.size > 8)
    return result


@wide
def elu(input, alpha):
    """None: alpha is squared."""
    return np.where(input > 0, input, alpha * alpha * np.expm1(input))


def softmax(input, dim):
    """None: in 16 bits, a hundredth of the result."""
    result = np.moveaxis(special.softmax(rows(input, dim).astype(float), -1), -1, dim)
    return (result * (0.01 if input.itemsize == 2 else 1)).astype(input.dtype)
