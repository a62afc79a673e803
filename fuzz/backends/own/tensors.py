"""A case's tensors as PyTorch's, and PyTorch's as arrays."""

import numpy as np
import torch

from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor

from .memory import dtype_name


def as_torch(tensor: Tensor, laid_out: bool = False) -> torch.Tensor:
    """On the CPU. It is contiguous unless it is to be `laid_out`."""
    bits = tensor.array.view(f"i{tensor.array.itemsize}")  # PyTorch cannot read ml_dtypes.
    values = torch.tensor(bits, device="cpu").view(getattr(torch, tensor.dtype))
    if not laid_out or tensor.layout == "contiguous":
        return values
    view = values.new_full([tensor.span], JUNK).as_strided(
        tensor.distinct_shape, tensor.steps, tensor.offset
    )
    return view.copy_(values[tuple(map(slice, tensor.distinct_shape))]).expand(tensor.shape)


def exported(value: torch.Tensor) -> tuple[Array, str]:
    dtype, value = dtype_name(value.dtype), value.detach().cpu()
    wide = value.float() if dtype.startswith(("bfloat", "float8")) else value
    return np.asarray(wide.numpy(force=True), order="C"), dtype
