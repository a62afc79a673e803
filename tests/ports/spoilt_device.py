"""The toy device with a fault of each kind, and with an op that it hands back to the CPU."""

import warnings

import torch
from toy_device import FAULTS


def cumsum(operator, input, dim, **options):
    """Forward: the sum starts anew after 32 elements."""
    parts = input.split(32, dim) if input.ndim and input.numel() else [input]
    results = [operator(part, dim, **options) for part in parts]
    return torch.cat(results, dim) if len(parts) > 1 and "out" not in options else results[0]


def tanh_backward(operator, grad, output):
    """Backward: the output is not squared."""
    return grad * (1 - output)


def exp(operator, input, **options):
    """Strides: the input is read as if it were contiguous."""
    room = input.untyped_storage().nbytes() // input.element_size() - input.storage_offset()
    if room >= input.numel():
        input = input.as_strided([input.numel()], [1]).view(input.shape)
    return operator(input, **options)


def mm(operator, first, second, **options):
    """Precision: float32 operands are rounded to bfloat16."""
    if first.dtype == torch.float32:
        first, second = first.bfloat16().float(), second.bfloat16().float()
    return operator(first, second, **options)


def erf(operator, *arguments, **options):
    warnings.warn("The operator 'aten::erf' will fall back to run on the CPU.", stacklevel=1)
    return operator(*arguments, **options)


def sin(operator, *arguments, **options):
    raise NotImplementedError("Could not run 'aten::sin' with arguments from the 'toy' backend.")


FAULTS.update(cumsum=cumsum, tanh_backward=tanh_backward, exp=exp, mm=mm, erf=erf, sin=sin)
