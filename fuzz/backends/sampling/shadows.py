"""A float64 copy, on the CPU, of each piece of memory that holds floats.

The function that is sampled keeps its own tensors, so it sees the dtypes and devices that it
expects. Each op reads and writes their shadows, which a view shares as it shares the memory.
"""

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary


def is_rounded(found: object) -> bool:
    return isinstance(found, torch.Tensor) and (found.is_floating_point() or found.is_complex())


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex:
        return torch.complex128
    return torch.float64 if dtype.is_floating_point else dtype


def parts(tensor: torch.Tensor) -> torch.Tensor:
    """The real numbers that it is made of."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _over(memory: torch.Tensor, dtype: torch.dtype, like: torch.Tensor) -> torch.Tensor:
    """The view of this memory that `like` is of its own."""
    view = memory.new_empty(0, dtype=dtype)
    view.set_(memory.untyped_storage(), like.storage_offset(), like.shape, like.stride())
    view = view.conj() if like.is_conj() else view
    return view._neg_view() if like.is_neg() else view


class Shadows:
    def __init__(self) -> None:
        self._held: Any = WeakIdKeyDictionary()
        """For each storage, the dtype and count of its real numbers, and a tensor of its shadow."""

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Integers and sparse tensors have none, and are only converted."""
        if not is_rounded(tensor) or tensor.layout != torch.strided:
            return tensor.to("cpu", wide_dtype(tensor.dtype))
        if tensor._is_zerotensor():  # Autograd's zeros, which have no memory.
            return torch.zeros(tensor.shape, dtype=wide_dtype(tensor.dtype), device="cpu")
        storage, dtype = tensor.untyped_storage(), tensor.dtype.to_real()
        form, memory = self._held.get(storage, (None, None))
        if form != (dtype, storage.nbytes()):
            memory = (
                tensor.new_empty(0, dtype=dtype).set_(storage).to("cpu", torch.float64, copy=True)
            )
            self._held[storage] = (dtype, storage.nbytes()), memory
        same = (memory.shape, memory.stride(), 0) == (
            tensor.shape,
            tensor.stride(),
            tensor.storage_offset(),
        )
        if same and not (tensor.is_complex() or memory.is_complex() or tensor.is_neg()):
            return memory  # type: ignore[no-any-return]
        return _over(memory, wide_dtype(tensor.dtype), tensor)

    def new(self, wide: torch.Tensor, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """A tensor for the function, whose shadow has these values."""
        tensor = wide.to(device, dtype, copy=True)
        if not is_rounded(tensor) or tensor.layout != torch.strided or tensor._is_zerotensor():
            return tensor
        if (wide.stride(), wide.storage_offset()) == (tensor.stride(), 0):
            storage = tensor.untyped_storage()
            self._held[storage] = (dtype.to_real(), storage.nbytes()), wide
        else:
            self.of(tensor).copy_(wide)
        return tensor

    def write(self, tensor: torch.Tensor, wide: torch.Tensor) -> None:
        if tensor.shape != wide.shape:
            tensor.resize_(wide.shape)
        tensor.copy_(wide)
        if is_rounded(tensor) and tensor.layout == torch.strided:
            self.of(tensor).copy_(wide)
        else:
            self.forget(tensor)

    def forget(self, tensor: torch.Tensor) -> None:
        """After a write of integers, which may be the bits of floats."""
        if tensor.layout == torch.strided:
            self._held.pop(tensor.untyped_storage(), None)
