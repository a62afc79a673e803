"""Runs in a worker: notices arithmetic that PyTorch's dispatcher never sees.

Such a kernel shows itself in one of three ways. It is an `autograd.Function`; it asks for a
tensor's address or values, as Triton and NumPy do; or it leaves memory that no operator wrote, as a
C++ extension does.
"""

import ctypes
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

_EXPORTS = ("data_ptr", "numpy", "tolist", "__array__", "__dlpack__")
_UNWRITTEN = 0x3A
"""Repeated, this byte is a small finite number in every float type, which no kernel will write."""


def rounded_tensors(value: object) -> list[torch.Tensor]:
    """The real and complex tensors in any nesting of lists and dicts."""
    tensors = (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
    return [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]


def storages(value: object) -> list[torch.UntypedStorage]:
    """The memory of those among them that are dense and on the CPU."""
    return [
        tensor.untyped_storage()
        for tensor in rounded_tensors(value)
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.is_cpu
    ]


def _checksum(storage: torch.UntypedStorage) -> int:
    return zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()))


class Memory:
    """Holds a checksum of each tensor's memory, as the last operator left it."""

    def __init__(self) -> None:
        self._checksums: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()

    def remember(self, value: object) -> None:
        self._checksums.update({storage: _checksum(storage) for storage in storages(value)})

    def mark_unwritten(self, value: object) -> None:
        """Fill new memory, which by chance may already hold what a kernel is about to write."""
        for storage in storages(value):
            ctypes.memset(storage.data_ptr(), _UNWRITTEN, storage.nbytes())

    def written_outside(self, value: object) -> bool:
        """Whether anything but an operator has written to these tensors since the last look."""
        written = False
        for storage in storages(value):
            before, now = self._checksums.get(storage), _checksum(storage)
            # PyTorch cannot resize memory that it has borrowed, as from NumPy.
            written |= not storage.resizable() if before is None else before != now
            self._checksums[storage] = now
        return written


class Exports(TorchFunctionMode):
    """Calls `notice` when a tensor's address or values leave PyTorch."""

    def __init__(self, notice: Callable[[], None]) -> None:
        self._notice = notice

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _EXPORTS and rounded_tensors(args[:1]):
            self._notice()
        return func(*args, **(kwargs or {}))


@contextmanager
def around_functions(around: Callable[[str, Callable[[], Any], object], Any]) -> Iterator[None]:
    """Run each `autograd.Function` as `around(its name, a call of it, its arguments)`."""
    # `Function.apply` ends in its base's. Replacing that also catches `norm = Norm.apply`.
    base: Any = torch.autograd.Function.__base__

    def apply(cls: type, *args: Any, **kwargs: Any) -> Any:
        original = super(base, cls).apply
        return around(cls.__name__, lambda: original(*args, **kwargs), (args, kwargs))

    base.apply = classmethod(apply)
    try:
        yield
    finally:
        del base.apply
