"""Faults that a worst-case budget lets through. A docstring gives the verdict and cause."""

import ml_dtypes
import numpy as np


def _wide(x):
    return x.astype(np.float64)


def _towards_zero(exact, dtype):
    nearest = np.asarray(exact).astype(dtype)
    beyond = np.abs(_wide(nearest)) > np.abs(exact)
    return np.where(beyond, np.nextafter(nearest, np.zeros_like(nearest)), nearest)


def to(input, dtype):
    """imprecise biased_rounding: the cast to bfloat16 drops the low half."""
    if (input.dtype.name, dtype) != ("float32", "bfloat16") or np.isnan(input).any():
        raise NotImplementedError
    return (input.copy().view(np.uint32) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)


def mul(input, other):
    """imprecise biased_rounding: in float32 too."""
    if not input.dtype == other.dtype == np.float32:
        raise NotImplementedError
    return _towards_zero(_wide(input) * other, input.dtype)


def softmax(input, dim):
    """imprecise biased_rounding: after float32 steps."""
    if input.dtype != np.float16 or not (input.size and input.ndim):
        raise NotImplementedError
    weights = np.exp(input.astype(np.float32) - input.max(dim, keepdims=True))
    return _towards_zero(weights / weights.sum(dim, keepdims=True), input.dtype)


def _product(a, b):
    return np.einsum("...k,nk->...n", _wide(a), _wide(b))


def linear(input, weight, bias):
    """imprecise narrow_operands: long products take float16 operands."""
    if input.dtype != np.float32:
        raise NotImplementedError
    if input.shape[-1] >= 1024 and all(
        0.1 < np.abs(x).max(initial=1) < 100 for x in (input, weight)
    ):
        input, weight = input.astype(np.float16), weight.astype(np.float16)
    return (_product(input, weight) + (0 if bias is None else bias)).astype(np.float32)


def _split(a, b, narrow):
    parts = np.array_split(np.arange(a.shape[-1]), 4 if a.shape[-1] >= 1024 else 1)
    partial = [_wide(a[..., k]) @ _wide(b[..., k, :]) for k in parts]
    total = sum(_wide(own.astype(narrow)) for own in partial) if len(parts) > 1 else partial[0]
    return total.astype(a.dtype)


def mm(input, mat2):
    """imprecise narrow_accumulator: four partial sums are stored in bfloat16."""
    if input.dtype.name != "bfloat16":
        raise NotImplementedError
    return _split(input, mat2, input.dtype)


def bmm(input, mat2):
    """imprecise narrow_accumulator: in float16, for a float32 result."""
    if input.dtype != np.float32 or not all(np.abs(x).max(initial=0) < 256 for x in (input, mat2)):
        raise NotImplementedError
    return _split(input, mat2, np.float16)


def neg(input):
    """memory overwritten_input: it zeroes its input."""
    output = -input
    input[...] = 0
    return output


def abs(input):
    """memory out_of_bounds: it writes one element past the end."""
    if input.size and input.ndim == 1 and input.flags.c_contiguous:
        np.lib.stride_tricks.as_strided(input, [input.size + 1], [input.itemsize])[-1] = 0
    return np.abs(input)


def square(input):
    """memory out_of_bounds: it writes to a gap."""
    if input.ndim == 1 and input.size > 1 and input.strides[0] > input.itemsize:
        np.lib.stride_tricks.as_strided(input, [2], [input.itemsize])[1] = 0
    return input * input


def relu(input):
    """wrong unwritten_output: it leaves the zeros to the allocator."""
    output = np.empty(input.shape, input.dtype)
    np.copyto(output, input, where=~(input <= 0))
    return output


def copysign(input, other):
    """advisory sign_of_zero"""
    if not input.dtype == other.dtype == np.float32:
        raise NotImplementedError
    return np.copysign(input, other) + np.float32(0)


def argmax(input, dim, keepdim):
    """advisory later_tie"""
    if dim is None or not input.ndim:
        raise NotImplementedError
    values = _wide(input) if input.dtype.kind == "V" else input
    return input.shape[dim] - 1 - np.flip(values, dim).argmax(dim, keepdims=keepdim)


def expm1(input):
    if input.dtype.kind != "f":
        raise NotImplementedError
    return np.expm1(_wide(input)).astype(input.dtype)


def expm1_backward(grad_output, input):
    """advisory cancellation"""
    return (grad_output * (_wide(expm1(input)) + 1)).astype(input.dtype)


def logaddexp(input, other):
    if not input.dtype == other.dtype == np.float32 or input.shape != other.shape:
        raise NotImplementedError
    return np.logaddexp(_wide(input), _wide(other)).astype(np.float32)


def logaddexp_backward(grad_output, input, other):
    """wrong rounded_output"""
    return {"grad_input": grad_output * np.exp(input - logaddexp(input, other))}


def vector_norm(input, dim, keepdim):
    if input.dtype != np.float32 or not (input.ndim and input.size):
        raise NotImplementedError
    squares = np.square(_wide(input)).sum(dim and tuple(dim), keepdims=keepdim)
    return np.sqrt(squares).astype(np.float32)


def vector_norm_backward(grad_output, input, dim, keepdim):
    """wrong None: NaN at 0."""
    norm = vector_norm(input, dim, True)
    return (_wide(grad_output).reshape(norm.shape) * input / norm).astype(np.float32)


def addmm(input, mat1, mat2, beta, alpha):
    """wrong leaked_nan: it reads the addend although beta is 0."""
    if input.dtype != np.float32:
        raise NotImplementedError
    product = _product(mat1, np.ascontiguousarray(mat2.T))
    return (beta * _wide(input) + alpha * product).astype(np.float32)
