"""Correct forward passes, each with one planted fault in its backward pass."""

import correct
import numpy as np
from correct import amax, conv2d, layer_norm, linear, mul, relu, softmax, tanh  # noqa: F401


def tanh_backward(grad_output, input):
    """The strides of grad_output are ignored."""
    grad = grad_output.ravel("K").reshape(input.shape)
    return correct.tanh_backward(grad_output=grad, input=input)


@correct.kernel
def softmax_backward(grad_output, input, dim):
    """Only the diagonal of the Jacobian."""
    output = correct._softmax(input, dim)
    return grad_output * output * (1 - output)


@correct.kernel
def relu_backward(grad_output, input):
    """No subgradient at the kink."""
    return grad_output * np.where(input == 0, 2, input > 0)


@correct.kernel
def amax_backward(grad_output, input, dim, keepdim):
    """Every tied element gets the whole gradient."""
    return correct._spread(grad_output, input, dim, keepdim) * (input == correct._peak(input, dim))


def mul_backward(grad_output, input, other):
    """A broadcast operand gets the mean of its gradients, not the sum."""
    grads = correct.mul_backward(grad_output=grad_output, input=input, other=other)
    share = other.size / max(grad_output.size, 1)
    return grads | {
        "grad_other": (grads["grad_other"].astype(np.float64) * share).astype(other.dtype)
    }


def linear_backward(grad_output, input, weight, bias):
    """The bias gradient is added up in the storage dtype."""
    grads = correct.linear_backward(grad_output=grad_output, input=input, weight=weight, bias=bias)
    if bias is not None and bias.itemsize == 2 and grad_output.size:
        grads["grad_bias"] = np.cumsum(grad_output.reshape(-1, len(bias)), 0, bias.dtype)[-1]
    return grads


def layer_norm_backward(grad_output, input, weight, **params):
    """The input's gradient leaves out the weight."""
    grads = correct.layer_norm_backward(
        grad_output=grad_output, input=input, weight=weight, **params
    )
    plain = correct.layer_norm_backward(grad_output=grad_output, input=input, weight=None, **params)
    return grads | {"grad_input": plain["grad_input"]}


def conv2d_backward(grad_output, input, **params):
    """The weight's gradient sees only the first sample."""
    grads = correct.conv2d_backward(grad_output=grad_output, input=input, **params)
    if input.ndim == 4:
        first = correct.conv2d_backward(grad_output=grad_output[:1], input=input[:1], **params)
        grads["grad_weight"] = first["grad_weight"]
    return grads
