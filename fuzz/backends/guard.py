"""Watching a kernel's memory: what it does to its inputs, and what it leaves unwritten.

A worker runs this file, and a repro embeds its functions, so they use nothing else of ulpfuzz.
"""

import ctypes
import sys
from typing import Any

import numpy as np

guarded: list[Any] = []


def guard_array(name: str, array: Any, writable: bool = False) -> Any:
    """A copy with the same strides and alignment, whose gaps and margins hold 113."""
    size = array.itemsize
    span = sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)) // size
    memory = np.full(max(span + 1, array.size) + 192, 113, array.dtype).view("uint8")
    start = 64 * size + (array.ctypes.data - memory.ctypes.data) % 64 // size * size
    copy = np.ndarray(array.shape, array.dtype, memory, start, array.strides)
    copy[...] = array
    guarded.append((name, writable, memory, memory.copy(), start, array.shape, array.strides, size))
    return copy


def guard_tensor(name: str, tensor: Any, writable: bool = False, margin: int = 0) -> Any:
    """A copy with the same strides, gaps and offset, whose storage lies between two margins.

    With a `margin`, the tensor is such a copy already, and has so many elements of each margin
    inside its storage.
    """
    torch, size = sys.modules["torch"], tensor.element_size()
    if tensor.device.type not in ("cpu", "cuda"):  # Only its values can be watched.
        guarded.append((name, writable, tensor, tensor.detach().cpu().clone()))
        return tensor
    own = tensor.new_empty(0).set_(tensor.untyped_storage())
    offset = tensor.storage_offset() - margin
    if not margin:
        edge = own.new_full([margin := 256], 113)
        own = torch.cat([edge, own, edge])
    memory = own.view(torch.uint8)
    storage = memory.untyped_storage()[margin * size : -margin * size]
    start, strides = (margin + offset) * size, [n * size for n in tensor.stride()]
    if writable and tensor.is_contiguous():  # Only what lies before and after it matters.
        for part in (memory[:start], memory[start + tensor.nbytes :]):
            guarded.append((name, writable, part, part.clone(), 0, [0], [size], size))
    else:
        guarded.append((name, writable, memory, memory.clone(), start, tensor.shape, strides, size))
    return tensor.new_empty(0).set_(storage, offset, tensor.shape, tensor.stride())


def damage() -> list[tuple[str, str]]:
    """Each cause with its input, for all that were guarded since the last call."""
    found = []
    while guarded:
        name, writable, memory, before, *place = guarded.pop(0)
        if not place:
            now, before = memory.detach().cpu().double(), before.double()
            same = writable or now.shape != before.shape or now.isclose(before, 0, 0, True).all()
            found += [] if same else [("overwritten_input", name)]
        elif not (memory.equal(before) if hasattr(memory, "equal") else (memory == before).all()):
            (start, shape, strides, size), changed = place, memory != before
            changed = changed.cpu().numpy() if hasattr(changed, "cpu") else changed
            inside = np.lib.stride_tricks.as_strided(changed[start:], (*shape, size), (*strides, 1))
            found += [("overwritten_input", name)] * bool(inside.any() and not writable)
            inside[...] = False
            found += [("out_of_bounds", name)] * bool(changed.any())
    return found


def fill_new_tensors(pattern: str) -> None:
    """Have PyTorch's allocator on the CPU fill memory with "junk" or "zero", or with "" neither."""
    if "torch" not in sys.modules:
        return
    library = ctypes.CDLL(sys.modules["torch._C"].__file__)
    for own in ("junk", "zero"):
        if hasattr(library, flag := f"FLAGS_caffe2_cpu_allocator_do_{own}_fill"):
            ctypes.c_bool.in_dll(library, flag).value = own == pattern


def fill_new_arrays(pattern: str) -> None:
    """Have `np.empty` and `np.empty_like` fill memory with "junk" or "zero"."""

    def filling(make: Any) -> Any:
        def filled(*args: Any, **kwargs: Any) -> Any:
            array = make(*args, **kwargs)
            if "int" in (name := array.dtype.name) or "float" in name:
                array.fill(0 if pattern == "zero" else 113 if "int" in name else np.nan)
            return array

        vars(filled)["make"] = make
        return filled

    # Numba compiles a call to NumPy's own functions, and to no others.
    for name in () if "numba" in sys.modules else ("empty", "empty_like"):
        setattr(np, name, filling(getattr(vars(np)[name], "make", vars(np)[name])))
