"""Which value of the graph each piece of PyTorch's memory holds.

A view is then a strided read of that value, and an in-place op a strided write that makes a new
one, so no view op needs a rule of its own. Memory that holds no value is a constant: a tensor that
the reference found lying about, or integers that no float has gone into.
"""

import math
from dataclasses import dataclass

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.dtypes import DTYPES, Shape
from ulpfuzz.strategies.tensor import Tensor

from .building import Builder, Uncovered


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def covered(dtype: torch.dtype) -> str:
    if (name := dtype_name(dtype)) not in DTYPES:
        raise Uncovered(f"uses the dtype {name}")
    return name


def storage_of(tensor: torch.Tensor) -> StorageWeakRef:
    tensor = (
        tensor
        if tensor.layout == torch.strided
        else tensor._values()
        if tensor.is_sparse
        else torch.empty(0)
    )
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements fill the start of its memory, in any order."""
    shape, strides = tuple(tensor.shape), tuple(tensor.stride())
    packed = layouts.span(shape, strides) == tensor.numel() and not tensor.storage_offset()
    return packed and layouts.distinct_shape(shape, strides) == shape


@dataclass(frozen=True)
class _Held:
    """A value, and the dense tensor whose elements it has."""

    value: str
    shape: Shape
    strides: Shape


class Memory:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._held: dict[StorageWeakRef, _Held] = {}
        self._stopped: dict[int, torch.Tensor] = {}
        """The views through which no gradient flows. They are kept, so that no id is reused."""

    def holds(self, tensor: torch.Tensor) -> bool:
        return storage_of(tensor) in self._held

    def is_stopped(self, tensor: torch.Tensor) -> bool:
        return tensor._cdata in self._stopped

    def stop(self, view: torch.Tensor) -> None:
        self._stopped[view._cdata] = view

    def assign(self, tensor: torch.Tensor, value: str) -> None:
        """`tensor` is new and dense."""
        self._held[storage_of(tensor)] = _Held(value, tuple(tensor.shape), tuple(tensor.stride()))

    def constant(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided or tensor.is_complex():
            raise Uncovered("uses a sparse or a complex tensor")
        if not tensor.is_floating_point() and dtype_name(tensor.dtype) not in DTYPES:
            tensor = tensor.long()  # A narrow integer type, as old masks have.
        covered(tensor.dtype)
        return self._builder.constant(Tensor.of(tensor.contiguous()))

    def _in_memory_order(self, held: _Held) -> str:
        order = layouts.memory_order(held.shape, held.strides)
        moved = [axis for axis in order if held.shape[axis] > 1]
        if moved == sorted(moved):
            return held.value
        return self._builder.add("permute", {"input": held.value}, dims=order)

    def _value(self, tensor: torch.Tensor, held: _Held) -> str:
        builder, shape, strides = self._builder, tuple(tensor.shape), tuple(tensor.stride())
        if builder.types[held.value].dtype != dtype_name(tensor.dtype):
            raise Uncovered("views a tensor's bits as another dtype")
        if (shape, strides, tensor.storage_offset()) == (held.shape, held.strides, 0):
            return held.value
        flat = self._in_memory_order(held)
        if is_dense(tensor) and tensor.numel() == math.prod(held.shape):
            order = layouts.memory_order(shape, strides)
            if tensor.is_contiguous():
                return builder.reshaped(flat, shape)
            stored = builder.reshaped(flat, tuple(shape[axis] for axis in order))
            return builder.add(
                "permute", {"input": stored}, dims=[*map(order.index, sorted(order))]
            )
        window = {"size": shape, "stride": strides, "offset": tensor.storage_offset()}
        return builder.add("as_strided", {"input": flat}, **window)

    def read(self, tensor: torch.Tensor) -> str:
        if (held := self._held.get(storage_of(tensor))) is None:
            return self.constant(tensor)
        value = self._value(tensor, held)
        return self._builder.detached(value) if self.is_stopped(tensor) else value

    def write(self, tensor: torch.Tensor, value: str) -> None:
        """Call it before PyTorch makes the same write."""
        key, length = storage_of(tensor), tensor.untyped_storage().nbytes() // tensor.element_size()
        held, builder = self._held.get(key), self._builder
        unseen = self.is_stopped(tensor) or not torch.is_grad_enabled()
        if unseen and held and held.value in builder.varying:
            # Autograd does not see the change, so the gradient still goes to the old value.
            before = self._value(tensor, held)
            change = builder.detached(builder.add("sub", {"input": value, "other": before}))
            value = builder.add("add", {"input": before, "other": change})
        if is_dense(tensor) and tensor.numel() == length:
            self.assign(tensor, value)
            return
        old = (
            self._in_memory_order(held)
            if held
            else self.constant(tensor.as_strided([length], [1], 0))
        )
        window = {"stride": tuple(tensor.stride()), "offset": tensor.storage_offset()}
        new = builder.add("as_strided_scatter", {"input": old, "src": value}, **window)
        shape = builder.types[new].shape
        self._held[key] = _Held(new, shape, layouts.contiguous(shape))
