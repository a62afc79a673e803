"""A tensor of a case: its values, and how they are laid out or stored."""

import hashlib
import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from . import layouts
from .dtypes import DTYPES, Array, Shape, portable
from .errors import CaseError, require, shown, unknown
from .storage import DENSE, Storage
from .values import Recipe

MAX_RANK = 16
_ALIGNMENT = 64
_PART = 1 << 16
"""Elements that are widened at a time, which then stay in the processor's cache."""
_OF_VALUES = frozenset({"array", "magnitude", "contents"})


def array_of(values: Any) -> Array:
    """A torch tensor's values in their own dtype, and in its memory if that is on the CPU."""
    own = DTYPES.get(str(values.dtype).removeprefix("torch."))
    plain = values.detach().cpu().resolve_neg()
    if own is None or not own.foreign:
        return np.asarray(plain.numpy(force=True))
    integers = getattr(sys.modules["torch"], f"int{8 * values.element_size()}")
    return np.asarray(plain.view(integers).numpy().view(own.numpy))  # NumPy takes only its bits.


@dataclass(frozen=True, eq=False)
class Tensor:
    """Immutable. Nothing is allocated until `array` is read."""

    dtype: str
    shape: Shape
    data: Array | Recipe
    """A recipe, or values in row-major order that are repeated and cut to fit."""
    strides: Shape | None = None
    """In elements; None is contiguous. Of a sparse tensor, the layout once it is made dense."""
    offset: int = 0
    storage: Storage = DENSE

    def __post_init__(self) -> None:
        if self.dtype not in DTYPES:
            raise CaseError("dtype", unknown("dtype", self.dtype, DTYPES))
        object.__setattr__(self, "shape", tuple(self.shape))
        if len(self.shape) > MAX_RANK or min(self.shape, default=0) < 0:
            problem = f"found {shown(self.shape)}; expected up to {MAX_RANK} sizes of 0 or more"
            raise CaseError("shape", problem)
        if not isinstance(self.data, Recipe):
            values = DTYPES[self.dtype].round(np.ravel(self.data))
            require(values.size or not self.size, "cycle", "found no values; expected at least one")
            values.flags.writeable = False
            object.__setattr__(self, "data", values)
        if self.strides is not None:
            self._check_strides(tuple(self.strides))
        require(self.offset >= 0, "offset", "expected 0 or more")
        if self.storage is not DENSE:
            self.storage.check(self.shape)

    def _check_strides(self, strides: Shape) -> None:
        if len(strides) != len(self.shape) or min(strides, default=0) < 0:
            problem = f"found {shown(strides)}; expected {len(self.shape)} strides of 0 or more"
            raise CaseError("strides", problem)
        if layouts.overlaps(self.shape, strides):
            problem = f"{shown(strides)} interleaves the axes of shape {shown(self.shape)}"
            raise CaseError("strides", f"{problem}; only a stride of 0 may share memory")
        plain = strides == layouts.contiguous(self.shape)
        object.__setattr__(self, "strides", None if plain else strides)

    @classmethod
    def of(cls, values: Any, dtype: str | None = None) -> "Tensor":
        """A tensor with these values, rounded to `dtype` if one is given.

        A torch tensor keeps its strides. Anything else becomes contiguous.
        """
        if not hasattr(values, "storage_offset"):
            array = np.asarray(values)
            return cls(dtype or array.dtype.name, array.shape, array)
        own, shape = str(values.dtype).removeprefix("torch."), tuple(values.shape)
        if own not in DTYPES and not dtype:
            raise CaseError("dtype", unknown("dtype", own, DTYPES))
        require(str(values.layout) == "torch.strided", "storage", "expected a dense torch tensor")
        array = np.asarray(array_of(values), DTYPES[own].numpy if own in DTYPES else np.float64)
        # Only the offset's alignment can matter to a kernel.
        offset = values.storage_offset() % _ALIGNMENT
        return cls(dtype or own, shape, array, tuple(values.stride()), offset)

    def with_recipe(self, recipe: Recipe) -> "Tensor":
        """Like `replace`, without checking the config again."""
        copy = object.__new__(Tensor)
        vars(copy).update({k: v for k, v in vars(self).items() if k not in _OF_VALUES}, data=recipe)
        return copy

    def laid_out(self, strides: Shape, offset: int) -> "Tensor":
        """The same values, which are not expanded again. Neither layout may be a broadcast."""
        copy = Tensor(self.dtype, self.shape, self.data, strides, offset)
        vars(copy)["array"] = self.array
        return copy

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> Shape:
        """The strides, spelt out for a contiguous tensor too."""
        return layouts.contiguous(self.shape) if self.strides is None else self.strides

    @cached_property
    def layout(self) -> str:
        if self.strides is None:
            return "offset" if self.offset else "contiguous"
        return layouts.kind(self.shape, self.steps, self.offset)

    @property
    def span(self) -> int:
        """The elements of memory that the tensor needs, gaps included."""
        return self.offset + layouts.span(self.shape, self.steps)

    @cached_property
    def distinct_shape(self) -> Shape:
        return layouts.distinct_shape(self.shape, self.strides) if self.strides else self.shape

    @cached_property
    def array(self) -> Array:
        """The logical values, read-only. A broadcast axis repeats its first element."""
        if isinstance(self.data, Recipe):
            flat = self.data.expand(self.size, DTYPES[self.dtype])
        elif self.data.size >= self.size:
            flat = self.data[: self.size]
        else:
            flat = np.tile(self.data, -(-self.size // self.data.size))[: self.size]
        values = flat.reshape(self.shape)
        if self.distinct_shape != self.shape:
            first = values[tuple(slice(size) for size in self.distinct_shape)]
            values = np.broadcast_to(first, self.shape).copy()
        values.flags.writeable = False
        return values

    @cached_property
    def magnitude(self) -> float:
        """The largest absolute value: NaN or infinite if any value is."""
        values = self.array if isinstance(self.data, Recipe) else self.data[: self.size]
        flat = values.reshape(-1)
        parts = (portable(flat[start : start + _PART]) for start in range(0, flat.size, _PART))
        peaks = [max(float(part.max()), -float(part.min())) for part in parts]
        return math.nan if any(map(math.isnan, peaks)) else max([0.0, *peaks])

    def with_values(self, values: Array) -> "Tensor":
        """Other values, perhaps of another shape of the same rank, laid out in the same way."""
        shape = values.shape
        strides = self.strides and layouts.refit(self.shape, self.strides, shape)
        storage = self.storage
        if storage.blocked:
            rows, columns = shape[: len(shape) - storage.dense_dims][-2:]
            block = math.gcd(rows, storage.block[0]), math.gcd(columns, storage.block[1])
            storage = replace(storage, block=block)
        return replace(self, shape=shape, data=values, strides=strides, storage=storage)

    def cycled_to(self, shape: Shape, dtype: str) -> "Tensor":
        """Its values, cut or repeated along each axis."""
        if (shape, dtype) == (self.shape, self.dtype):
            return self
        if len(shape) != len(self.shape) or not self.size:
            return Tensor(dtype, shape, self.array if self.size else np.ones(1))
        kept = (np.arange(new) % old for new, old in zip(shape, self.shape, strict=True))
        return replace(self.with_values(np.asarray(self.array[np.ix_(*kept)])), dtype=dtype)

    @cached_property
    def config(self) -> tuple[object, ...]:
        """Everything but the values."""
        return self.dtype, self.shape, self.strides, self.offset, self.storage

    @cached_property
    def contents(self) -> tuple[object, ...]:
        """Its values, in a few bytes."""
        data = self.data
        if isinstance(data, Recipe):
            return self.dtype, self.shape, data
        return self.dtype, self.shape, hashlib.sha1(data.view(np.uint8).data).digest()

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.config, self.contents

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
