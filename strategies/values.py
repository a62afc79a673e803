"""Recipes: a few numbers that stand for a tensor's values.

Saved cases hold recipes, so what a recipe expands to never changes. The bits come from SplitMix64,
and only correctly rounded arithmetic follows: libm's log and cos differ between platforms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .dtypes import DTYPES, Array, DType
from .errors import CaseError, require, shown, unknown

_CHUNK = 1 << 16
_GOLDEN, _MIX_1, _MIX_2, _BY_11, _BY_27, _BY_30, _BY_31 = (
    np.array(number, np.uint64)
    for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 11, 27, 30, 31)
)
_FOUR_ONES = np.ones(4, np.float32)


def _bits(seed: int, counters: Array) -> Array:
    state = counters.view(np.uint64) * _GOLDEN
    state += np.uint64((seed * 0xD1342543DE82EF95 + 0x9E3779B97F4A7C15) % 2**64)
    state ^= state >> _BY_30
    state *= _MIX_1
    state ^= state >> _BY_27
    state *= _MIX_2
    state ^= state >> _BY_31
    return state


def _uniform(bits: Array) -> Array:
    return np.asarray((bits >> _BY_11).view(np.int64) * 2.0**-53)


def _bell(bits: Array) -> Array:
    """Unit variance and nearly normal: the sum of four 16-bit uniforms."""
    total = bits.view(np.uint16).reshape(-1, 4).astype(np.float32) @ _FOUR_ONES  # Exact.
    return np.asarray((total + _uniform(bits) - 131070.5) * (math.sqrt(3) / 65536))


def _integers(bits: Array, shared: int, dtype: DType) -> Array:
    return (bits % np.uint64(7)).astype(np.int64) - 3


def _normal(bits: Array, shared: int, dtype: DType) -> Array:
    return _bell(bits) * (1 if dtype.floating else 48 if dtype.byte else 20)


def _positive(bits: Array, shared: int, dtype: DType) -> Array:
    return (_uniform(bits) + 0.0625) * (2 if dtype.floating else 50)


def _constant(bits: Array, shared: int, dtype: DType) -> Array:
    choices = (1, 0.1, 0.7, -1, 3, -0.3, 1 / 3, 10.1) if dtype.floating else (1, -1, 3, 100)
    return np.full(bits.shape, float(choices[shared % len(choices)]))


def _offset(bits: Array, shared: int, dtype: DType) -> Array:
    exponent = 3 + shared % (min(dtype.precision * 2 // 3, 26) - 1)
    mean = math.ldexp(1 + (shared >> 8) % 64 / 64, exponent) * (-1 if shared >> 16 & 3 == 0 else 1)
    return _bell(bits) + mean


def _spread(bits: Array, low: int, high: int) -> Array:
    exponents = ((bits >> np.uint64(1)) % np.uint64(high - low + 1)).astype(np.int32) + low
    signs = 1.0 - 2.0 * (bits & np.uint64(1))
    return np.asarray(np.ldexp(signs * (1 + _uniform(bits)), exponents))


def _spread_integers(bits: Array, width: int) -> Array:
    return np.asarray(bits.view(np.int64) >> (63 - (bits % np.uint64(width + 1)).astype(np.int64)))


def _wide(bits: Array, shared: int, dtype: DType) -> Array:
    if not dtype.floating:
        return _spread_integers(bits, dtype.precision // 2 - 3)
    reach = min(dtype.max_exponent // 3, 20)
    return _spread(bits, -reach, reach)


def _extreme(bits: Array, shared: int, dtype: DType) -> Array:
    if not dtype.floating:
        return _spread_integers(bits, dtype.precision - (not dtype.byte))
    return _spread(bits, 2 - dtype.max_exponent - dtype.precision, dtype.max_exponent - 1)


def _uniform_share(bits: Array, shared: int, dtype: DType) -> Array:
    return _uniform(bits)


def _unit(bits: Array, shared: int, dtype: DType) -> Array:
    signs = 1.0 - 2.0 * (bits & np.uint64(1))
    return np.asarray(signs * (1 + _bell(bits) * (1 / 64 if dtype.floating else 1 / 5)))


DISTRIBUTIONS: dict[str, Callable[[Array, int, DType], Array]] = {
    "integers": _integers,
    "normal": _normal,
    "positive": _positive,
    "constant": _constant,
    "offset": _offset,
    "wide": _wide,
    "extreme": _extreme,
    "uniform": _uniform_share,
    "unit": _unit,
}

SPECIALS: dict[str, Callable[[DType], float]] = {
    "nan": lambda dtype: math.nan if dtype.floating else 0,
    "inf": lambda dtype: math.inf if dtype.floating else dtype.largest,
    "-inf": lambda dtype: -math.inf if dtype.floating else dtype.lowest,
    "max": lambda dtype: dtype.largest,
    "-max": lambda dtype: max(-dtype.largest, dtype.lowest),
    "-0": lambda dtype: -0.0,
    "subnormal": lambda dtype: dtype.smallest_normal / 4 if dtype.floating else 1,
}

PLACES: dict[str, Callable[[int, int], slice]] = {
    "first": lambda size, shared: slice(0, 1),
    "last": lambda size, shared: slice(size - 1, size),
    "one": lambda size, shared: slice(shared % size, shared % size + 1),
    "half": lambda size, shared: slice(0, (size + 1) // 2),
    "scattered": lambda size, shared: slice(shared % min(size, 5), None, 5),
}


@dataclass(frozen=True)
class Recipe:
    distribution: str
    seed: int
    scale: float = 1.0
    density: float = 1.0
    """The share of runs that keep their values. The others are zero."""
    run: int = 1
    """How many consecutive elements are kept or zeroed together."""
    special: str | None = None
    place: str = "first"
    absolute: bool = False

    def __post_init__(self) -> None:
        for field, valid in (("distribution", DISTRIBUTIONS), ("place", PLACES)):
            name = getattr(self, field)
            if not isinstance(name, str) or name not in valid:
                raise CaseError(field, unknown(field, name, valid))
        if self.special not in (None, *SPECIALS):
            raise CaseError("special", unknown("special value", self.special, SPECIALS))
        for field, types, low, high in _RANGES:
            found = getattr(self, field)
            if type(found) not in types or not low <= found <= high:
                kind = "a number" if float in types else "an integer"
                raise CaseError(field, f"found {shown(found)}; expected {kind}, {low} to {high}")
        require(isinstance(self.absolute, bool), "absolute", "expected true or false")

    def expand(self, size: int, dtype: DType) -> Array:
        """The first `size` values, rounded to `dtype`."""
        shared = (self.seed * 0x9E3779B97F4A7C15 + 0x632BE59BD9B4E019) % 2**64 >> 24
        if dtype.name == "bool":
            return dtype.round(self.expand(size, DTYPES["int32"]))
        result = np.empty(size, dtype.numpy)
        for start in range(0, size, _CHUNK):
            counters = np.arange(start, min(start + _CHUNK, size), dtype=np.int64)
            values = DISTRIBUTIONS[self.distribution](_bits(self.seed, counters), shared, dtype)
            if self.scale != 1:
                with np.errstate(over="ignore"):
                    values = values * self.scale
            if self.density < 1:
                kept = _uniform(_bits(self.seed + 2**32, counters // self.run)) < self.density
                values = np.where(kept, values, 0)
            result[start : start + _CHUNK] = dtype.round(np.abs(values) if dtype.wraps else values)
        if self.special and size:
            result[PLACES[self.place](size, shared)] = SPECIALS[self.special](dtype)
        return np.abs(result) if self.absolute else result


_RANGES: tuple[tuple[str, tuple[type, ...], float, float], ...] = (
    ("seed", (int,), 0, 2**64 - 1),
    ("scale", (int, float), -1e300, 1e300),
    ("density", (int, float), 0, 1),
    ("run", (int,), 1, 2**62),
)
