"""The element types, one row each: their ranges, rounding to them, and PyTorch's promotion."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from .errors import require

Array = npt.NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class DType:
    name: str
    """PyTorch's, which is also that of NumPy or ml_dtypes."""
    safetensors: str
    onnx: str
    """Its member of `onnx.TensorProto.DataType`, in lower case."""
    onnx_code: int
    weight: float
    """How often it is drawn."""

    @cached_property
    def foreign(self) -> bool:
        """Whether NumPy lacks it, so that its values travel as float32."""
        return hasattr(ml_dtypes, self.name)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))

    @cached_property
    def floating(self) -> bool:
        return "float" in self.name

    @cached_property
    def narrow(self) -> bool:
        return self.floating and self.numpy.itemsize == 2

    @cached_property
    def byte(self) -> bool:
        return self.numpy.itemsize == 1

    @cached_property
    def has_gradient(self) -> bool:
        return self.floating and not self.byte

    @cached_property
    def wraps(self) -> bool:
        """Whether its arithmetic is modular. A signed integer's overflow is undefined."""
        return self.numpy.kind == "u"

    @cached_property
    def _limits(self) -> Any:
        return ml_dtypes.finfo(self.numpy)  # type: ignore[no-untyped-call]

    @cached_property
    def largest(self) -> float:
        if self.floating:
            return float(self._limits.max)
        return 1 if self.name == "bool" else int(np.iinfo(self.numpy).max)

    @cached_property
    def lowest(self) -> float:
        return -self.largest if self.floating else (-self.largest - 1) * (self.numpy.kind == "i")

    @cached_property
    def precision(self) -> int:
        """Bits of the significand, the hidden one included; of the magnitude for an integer."""
        return int(self._limits.nmant) + 1 if self.floating else int(self.largest).bit_length()

    @cached_property
    def max_exponent(self) -> int:
        return math.frexp(self.largest)[1] - 1

    @cached_property
    def unit(self) -> float:
        """The unit roundoff: the largest relative error of one rounding."""
        return 2.0**-self.precision

    @cached_property
    def smallest_normal(self) -> float:
        return float(self._limits.smallest_normal) if self.floating else 2

    @cached_property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * 2 * self.unit

    def nearest(self, values: Array) -> Array:
        """The nearest floats that have this precision, as if its range had no upper end."""
        least = math.frexp(self.smallest_normal)[1]
        shift = self.precision - np.maximum(np.frexp(values)[1], least)
        return np.asarray(np.ldexp(np.rint(np.ldexp(values, shift)), -shift))

    def round(self, values: Array) -> Array:
        """Round to the nearest value of this type, in one step. Integers saturate."""
        if values.dtype == self.numpy:
            return np.array(values)
        with np.errstate(all="ignore"):
            values = portable(values)
            if self.name == "bool":
                values = values > 0
            elif not self.floating and values.dtype.kind not in "iO":
                top = min(self.largest, 2.0**63 - 1024)
                finite = np.nan_to_num(values.astype(np.float64))
                values = np.rint(finite.clip(max(self.lowest, -top), top))
            elif not self.floating:
                values = np.clip(values.astype(np.int64), self.lowest, self.largest)
            elif self.foreign and values.dtype != np.float32:
                values = self._by_float32(values.astype(np.float64, copy=False))
            return np.asarray(values).astype(self.numpy)

    def _by_float32(self, values: Array) -> Array:
        """ml_dtypes rounds to float32 first, which does harm only where that makes a tie."""
        single = np.array(values, np.float32)
        below_a_tie = np.uint32((1 << (23 - self.precision)) - 1)
        if not (bits := single.view(np.uint32) & below_a_tie).all():
            single[bits == 0] = self.nearest(values[bits == 0])
        return single


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float32", "F32", "float", 1, 9),
        DType("float64", "F64", "double", 11, 3),
        DType("bfloat16", "BF16", "bfloat16", 16, 4),
        DType("float16", "F16", "float16", 10, 4),
        DType("int32", "I32", "int32", 6, 1),
        DType("int64", "I64", "int64", 7, 2),
        DType("int16", "I16", "int16", 5, 0.25),
        DType("uint8", "U8", "uint8", 2, 0.5),
        DType("int8", "I8", "int8", 3, 0.25),
        DType("bool", "BOOL", "bool", 9, 0.25),
        DType("float8_e4m3fn", "F8_E4M3", "float8e4m3fn", 17, 0.5),
        DType("float8_e5m2", "F8_E5M2", "float8e5m2", 19, 0.5),
    )
}
"""From the plainest to the most unusual, which is the order that shrinking tries."""

FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.has_gradient)
FLOAT8 = tuple(name for name, dtype in DTYPES.items() if dtype.floating and dtype.byte)
DECLARED = tuple(name for name in DTYPES if name != "int16")
"""Those that our own ops may take."""
USUAL = tuple(name for name in DECLARED if not DTYPES[name].byte)
NUMBERS = tuple(name for name in DECLARED if name not in ("bool", *FLOAT8))
"""Those that have all of arithmetic."""
WITH_BOOL = (*NUMBERS, "bool")
_FOREIGN = {dtype.numpy for dtype in DTYPES.values() if dtype.foreign}


def promote(first: str, second: str) -> str:
    """The dtype that PyTorch gives to an operation on two tensors of rank 1 or more."""
    pair = {first, second}
    lacking = pair == {"int8", "uint8"} or (len(pair) > 1 and pair & set(FLOAT8))
    require(not lacking, "inputs", f"{first} and {second} have no common dtype here")
    if pair == {"float16", "bfloat16"}:
        return "float32"
    return max(first, second, key=lambda name: (DTYPES[name].floating, DTYPES[name].precision))


def portable(values: Array) -> Array:
    """The same numbers in a dtype that plain NumPy has."""
    return values.astype(np.float32) if values.dtype in _FOREIGN else values
