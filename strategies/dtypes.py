"""The element types: their ranges, rounding to them, and PyTorch's promotion."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class DType:
    name: str
    numpy: np.dtype[Any]
    precision: int
    """Bits of the significand, the hidden one included; of the magnitude for an integer."""
    max_exponent: int = 0

    @cached_property
    def floating(self) -> bool:
        return self.max_exponent > 0

    @cached_property
    def narrow(self) -> bool:
        return self.numpy.itemsize == 2

    @cached_property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one rounding."""
        return 2.0**-self.precision

    @cached_property
    def largest(self) -> float:
        if not self.floating:
            return (1 << self.precision) - 1
        return (2 - 2 * self.unit) * 2.0**self.max_exponent

    @cached_property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)

    @cached_property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * 2 * self.unit

    def round(self, values: Array) -> Array:
        """Round to the nearest value of this type, in one step. Integers saturate."""
        with np.errstate(all="ignore"):
            if self.name == "bool":
                values = portable(values) > 0
            elif not self.floating and values.dtype.kind not in "iO":
                top = min(self.largest, 2.0**63 - 1024)
                values = np.rint(np.nan_to_num(values.astype(np.float64)).clip(-top, top))
            elif not self.floating:
                values = np.clip(values.astype(np.int64), -self.largest - 1, self.largest)
            elif self.name == "bfloat16" and values.dtype != self.numpy:
                # ml_dtypes goes through float32, which rounds twice.
                wide = values.astype(np.float64)
                shift = self.precision - np.maximum(np.frexp(wide)[1], 2 - self.max_exponent)
                values = np.ldexp(np.rint(np.ldexp(wide, shift)), -shift)
            elif values.dtype.kind == "V":
                values = values.astype(np.float32)
            return np.asarray(values).astype(self.numpy)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", np.dtype(np.float32), 24, 127),
        DType("float64", np.dtype(np.float64), 53, 1023),
        DType("bfloat16", np.dtype(ml_dtypes.bfloat16), 8, 127),
        DType("float16", np.dtype(np.float16), 11, 15),
        DType("int32", np.dtype(np.int32), 31),
        DType("int64", np.dtype(np.int64), 63),
        DType("bool", np.dtype(np.bool_), 1),
    )
}
"""From the plainest to the most unusual, which is the order that shrinking tries."""

FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.floating)
NUMBERS = tuple(name for name in DTYPES if name != "bool")
"""A bool is only ever a mask in a graph."""


def promote(first: str, second: str) -> str:
    """The dtype that PyTorch gives to an operation on two tensors of rank 1 or more."""
    if {first, second} == {"float16", "bfloat16"}:
        return "float32"
    return max(first, second, key=lambda name: (DTYPES[name].floating, DTYPES[name].precision))


def portable(values: Array) -> Array:
    """The same numbers in a dtype that plain NumPy has: bfloat16 widens to float32."""
    return values.astype(np.float32) if values.dtype == ml_dtypes.bfloat16 else values
