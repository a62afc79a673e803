"""What a user's kernel takes: its declared constraints, and what its example shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .dtypes import DTYPES, Shape
from .errors import require
from .graph import Inputs, Interface
from .kinds import Kind, Sizes, fitted
from .ops.graph import named_sizes
from .tensor import Tensor


@dataclass(frozen=True)
class Contract:
    """Plain data, so that it can leave the worker. The `where` function stays behind."""

    interface: Interface
    kinds: Mapping[str, Kind]
    example: Sizes
    allowed: Mapping[str, Sequence[int]]
    """For each size that is not free, its values in rising order."""
    dtypes: tuple[str, ...]
    own_dtypes: Mapping[str, str]
    """The tensors that keep their dtype, whatever that of the case is."""
    layouts: Mapping[str, tuple[str, ...]]
    """For each tensor, and for "grad_output", those that it may have besides contiguous."""

    def shape(self, name: str, sizes: Sizes) -> Shape:
        return tuple(n * sizes[size] if size else n for size, n in self.interface.shapes[name])

    def sizes(self, inputs: Inputs) -> dict[str, int]:
        return {name: own.size for name, own in named_sizes(self.interface, inputs).items()}

    def valid(self, inputs: Inputs) -> dict[str, Tensor]:
        """The tensors, each in its due dtype and with values of its kind. Raises `CaseError`."""
        missing = [name for name in self.kinds if name not in inputs]
        require(not missing, "inputs", f"the kernel also takes {', '.join(missing)}")
        sizes, found = self.sizes(inputs), {}
        for name, size in sizes.items():
            taken = size in self.allowed[name] if name in self.allowed else size > 0
            require(taken, "inputs", f"the kernel does not take {name}={size}")
        following = [name for name in self.kinds if name not in self.own_dtypes]
        following.sort(key=lambda name: not self.kinds[name].free)
        dtype = inputs[following[0]].dtype if following else self.dtypes[0]
        require(dtype in self.dtypes, "inputs", f"the kernel does not take {dtype}")
        for name, kind in self.kinds.items():
            tensor, field = inputs[name], f"inputs.{name}"
            require(tensor.shape == self.shape(name, sizes), field, "its sizes do not agree")
            laid_out = tensor.layout in ("contiguous", *self.layouts[name])
            require(
                laid_out and not tensor.storage.sparse, field, "the kernel takes no such layout"
            )
            if tensor.dtype != (due := self.own_dtypes.get(name, dtype)):
                values = tensor.array
                if kind.marks and DTYPES[due].floating:
                    values = values.astype(float).clip(-DTYPES[due].largest)
                tensor = replace(tensor, dtype=due, data=values)
            found[name] = fitted(kind, tensor, sizes)
        return found
