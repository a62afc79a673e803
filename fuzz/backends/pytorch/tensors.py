"""The expressions that build a case's tensors in PyTorch."""

import json
import math

from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor

from ..base import MOST_GUARDED, Watch

_MARGIN = 64


def build(name: str, tensor: Tensor, device: str, densify: bool) -> str:
    """From the arrays of `arguments_of`."""
    on = f", device={json.dumps(device)}" if device != "cpu" else ""
    kind = f"dtype=torch.{tensor.dtype}{on}"
    storage = tensor.storage
    if not storage.sparse:
        return _laid_out(f"torch.tensor({name}, {kind})", tensor, kind)
    parts = ("indices",) if storage.format == "coo" else ("starts", "indices")
    arrays = ", ".join(f"torch.tensor({name}_{part})" for part in (*parts, "values"))
    # A device need not have sparse tensors to run the dense kernel.
    where = f"dtype=torch.{tensor.dtype}" if densify else kind
    sparse = f"torch.sparse_{storage.format}_tensor({arrays}, {list(tensor.shape)}, {where})"
    if storage.format == "coo" and not storage.duplicates:
        sparse += ".coalesce()"
    dense = f"{sparse}.to_dense()" + (f".to({json.dumps(device)})" if on else "")
    return _laid_out(dense, tensor, kind) if densify else sparse


def guarded(name: str, tensor: Tensor, built: str, writable: bool) -> str:
    """The expression `built`, in watched memory where that is possible."""
    if tensor.storage.sparse or not 0 < tensor.span <= MOST_GUARDED:
        return built
    return f'guard_tensor("{name}", {built}{", writable=True" if writable else ""})'


def watching(name: str, tensor: Tensor, cause: str) -> Watch | None:
    if tensor.storage.sparse or tensor.layout == "broadcast":
        return None
    if cause != "out_of_bounds":
        return Watch([f"before = {name}.detach().clone()"], [], f"{name}[{name} != before]")
    view = f"memory.as_strided({list(tensor.shape)}, {list(tensor.steps)}, {_MARGIN})"
    before = [
        f"memory = {name}.new_full([{tensor.span + 2 * _MARGIN}], {JUNK})  # holds `{name}`",
        f"{name} = {view}.copy_({name}.detach()).detach().requires_grad_({name}.requires_grad)",
    ]
    return Watch(before, [f"{view}.fill_({JUNK})"], f"memory[memory != {JUNK}]")


def _laid_out(values: str, tensor: Tensor, kind: str) -> str:
    if tensor.layout == "contiguous":
        return values
    shape, strides = list(tensor.distinct_shape), list(tensor.steps)
    if tensor.layout != "broadcast" and tensor.span == math.prod(shape):
        return f"torch.empty_strided({shape}, {strides}, {kind}).copy_({values})"
    # Room for the whole size, so that a kernel that ignores a broadcast reads the same junk.
    memory = f"torch.full([{max(tensor.span, tensor.offset + tensor.size)}], {JUNK}, {kind})"
    view = f"{memory}.as_strided({shape}, {strides}, {tensor.offset})"
    if tensor.layout != "broadcast":
        return f"{view}.copy_({values})"
    first = ", ".join(":1" if stride == 0 else ":" for stride in strides)
    return f"{view}.copy_({values}[{first}]).expand({list(tensor.shape)})"
