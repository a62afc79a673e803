"""Two unrelated planted faults in each op."""

import correct
import numpy as np
import planted


def sum(input, dim, keepdim):
    """A dropped tail, and a float64 sum that is computed in float32."""
    if input.dtype == np.float64:
        narrow = correct.sum(input=input.astype(np.float32), dim=dim, keepdim=keepdim)
        return narrow["output"].astype(np.float64)
    return planted.sum(input, dim, keepdim)


def var(input, dim, keepdim, correction):
    """One pass, and the last term is lost on long rows."""
    if len(dim) == 1 and input.shape[dim[0]] > 16:
        input = input.take(range(input.shape[dim[0]] - 1), dim[0])
        return correct.var(input=input, dim=dim, keepdim=keepdim, correction=correction)
    return planted.var(input=input, dim=dim, keepdim=keepdim, correction=correction)


def tanh(input):
    """A few dozen ULP near 0.55, and a wrong sign above 20."""
    result = planted.tanh(input=input)["output"]
    return np.where(input > 20, -result, result)


def relu(input):
    """Ignored strides, and the last of 33 or more elements is never written."""
    result = planted.relu(input)["output"].copy()
    if result.size > 32:
        result.flat[-1] = 0
    return result
