"""A case's tensors as PyTorch's, and PyTorch's as arrays."""

import warnings

import numpy as np
import torch

from ulpfuzz.strategies.dtypes import DTYPES, Array
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor, array_of

from .memory import dtype_name


def as_torch(tensor: Tensor) -> torch.Tensor:
    """A contiguous copy, on the CPU."""
    return for_reading(tensor, laid_out=False).clone()


def for_reading(tensor: Tensor, laid_out: bool = True) -> torch.Tensor:
    """On the CPU. Nothing may write to it, since it may share the memory of `tensor`."""
    bits = tensor.array.view(f"i{tensor.array.itemsize}")  # PyTorch cannot read ml_dtypes.
    with warnings.catch_warnings(action="ignore"):  # PyTorch has no tensors that are read-only.
        values = torch.from_numpy(bits).view(getattr(torch, tensor.dtype))
    if not laid_out or tensor.layout == "contiguous":
        return values
    view = values.new_full([tensor.span], JUNK).as_strided(
        tensor.distinct_shape, tensor.steps, tensor.offset
    )
    return view.copy_(values[tuple(map(slice, tensor.distinct_shape))]).expand(tensor.shape)


def exported(value: torch.Tensor) -> tuple[Array, str]:
    """With the name of its dtype, which it keeps if a case can have that."""
    dtype = dtype_name(value.dtype)
    if dtype.startswith("float8") and dtype not in DTYPES:
        value = value.cpu().float()
    return np.asarray(array_of(value), order="C"), dtype
