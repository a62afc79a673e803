"""What a tensor of a user's kernel holds, as far as its example shows: numbers, a mask, indices.

A kernel may rely on what its example has in common with all real inputs, such as indices that are
in range. So new values are drawn of the same kind, and edited ones are brought back into it.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .dtypes import DTYPES, Array, Shape, portable
from .tensor import Tensor

Sizes = Mapping[str, int]

_MASKING = -1e4
"""At or below this, a number among zeros is a mask's."""
_ENOUGH = 4
"""Fewer elements may show a structure by chance."""
_FREE = ("numbers", "positive")


@dataclass(frozen=True)
class Kind:
    name: str
    """A key of `_FITS`."""
    scale: float = 1
    marks: tuple[float, ...] = ()
    """Of a mask, its open and its closed value. Otherwise, special values to mix in."""
    size: str = ""
    """The named size that indices lie below. Without one, `scale` is their limit."""
    lowest: int = 0
    doubled: bool = False
    """Whether the second half of each row repeats the first, as in a rotary table."""

    @property
    def free(self) -> bool:
        return self.name in _FREE

    def limit(self, sizes: Sizes) -> int:
        return sizes[self.size] if self.size else int(self.scale)


def _rows(values: Array) -> Array:
    return values.reshape(-1, values.shape[-1] if values.ndim else 1)


def _sums_to_one(rows: Array, unit: float) -> bool:
    return bool((rows >= 0).all() and (np.abs(rows.sum(-1) - 1) < max(8 * unit, 1e-4)).all())


def _mask(rows: Array, values: Collection[float]) -> Kind:
    """The first column is mostly open, whether the mask is causal or pads on the right."""
    first = rows[:, 0].tolist()
    return Kind("mask", marks=tuple(sorted(values, key=lambda value: -first.count(value))))


def _integer_kind(
    values: Array, sizes: Sizes, indexed: Collection[int], specials: Collection[int]
) -> Kind:
    marks = sorted({*specials, *values[values < 0].tolist()})
    plain = values[~np.isin(values, marks)]
    top, by_length = int(plain.max(initial=0)), sorted(sizes, key=sizes.__getitem__)
    if len(marks) > len(specials) + 1:
        return Kind("indices", top + 1, lowest=int(values.min()))
    if size := next((k for k in by_length if top < sizes[k] and sizes[k] in indexed), ""):
        return Kind("indices", marks=tuple(marks), size=size)
    if top <= 1 and values.size >= _ENOUGH and not marks and 2 not in indexed:
        return _mask(_rows(values), (0, 1))
    ends = next((name for name in by_length if sizes[name] == top), "")
    if ends and values.ndim == 1 and values[0] == 0 and (np.diff(values) >= 0).all():
        return Kind("offsets", size=ends)
    size = next((name for name in by_length if sizes[name] >= top), "")
    # A length is never 0, and a kernel may divide by it.
    return Kind("indices", top + 1, tuple(marks), size, int(plain.min(initial=1) > 0))


def kind_of(
    tensor: Tensor, sizes: Sizes, indexed: Collection[int], specials: Collection[int], domain: str
) -> Kind:
    """`indexed` are the lengths of the axes that the reference indexes, and `specials` its
    arguments such as `ignore_index`. `domain` is "positive" or "unit" if it needs such numbers.
    """
    dtype, values = DTYPES[tensor.dtype], portable(tensor.array)
    if not values.size:
        return Kind("numbers" if dtype.floating else "indices")
    if dtype.name == "bool":
        return _mask(_rows(values), (True, False))
    if not dtype.floating:
        return _integer_kind(values, sizes, indexed, specials)
    rows, fill = _rows(values).astype(np.float64), float(values.min())
    masked = rows <= _MASKING
    if masked.any() and np.isin(rows, (0, fill)).all():
        return Kind("mask", marks=(0, fill))
    half, varied = rows.shape[1] // 2, rows.size >= _ENOUGH and np.ptp(rows[~masked]) > 0
    if varied and half and _sums_to_one(rows, dtype.unit):
        return Kind("probabilities")
    if varied and half and _sums_to_one(np.exp(rows), 8 * dtype.unit):
        return Kind("log_probabilities")
    if varied and rows.size > 4 * _ENOUGH and np.isin(rows, (0, 1)).all():
        return _mask(rows, (0, 1))
    ordinary = np.abs(rows[np.isfinite(rows) & ~masked])
    scale = 2.0 ** np.rint(np.log2(ordinary.mean() * 1.25)) if ordinary.any() else 1
    positive = (rows >= 0).all() and (domain or (rows.size == 1 and rows.any()))
    return Kind(
        ("unit" if domain == "unit" else "positive") if positive else "numbers",
        float(scale),
        (fill,) if fill == -np.inf or fill == -dtype.largest else (),
        doubled=bool(varied and half > 1 and np.array_equal(rows[:, :half], rows[:, half:])),
    )


def _closed(rng: np.random.Generator, shape: Shape) -> Array:
    """Where a mask is closed: at random, on either side of a point, or causally."""
    *_, height, width = (1, 1, *shape)
    columns, rows = np.arange(width), np.arange(height)[:, None]
    points = rng.integers(0, width, (*shape[:-1], 1) if shape else ())
    patterns = (
        rng.random(shape) < rng.choice((0.1, 0.5, 0.9)),
        columns > points,
        columns < points,
        columns > rows + max(width - height, 0),
    )
    closed = np.resize(patterns[rng.integers(len(patterns))], shape)
    lines = _rows(closed)
    lines[np.arange(len(lines)), rng.integers(0, width, len(lines))] &= ~lines.all(-1)
    return closed


def with_structure(kind: Kind, tensor: Tensor, sizes: Sizes, seed: int) -> Tensor:
    """A tensor of drawn numbers, turned into one of this kind."""
    rng, shape = np.random.default_rng(seed), tensor.shape
    if kind.name == "mask":
        values = np.where(_closed(rng, shape), *_marks(kind, tensor)[::-1])
    elif kind.name in ("indices", "offsets"):
        low, high = kind.lowest, max(kind.limit(sizes), kind.lowest + 1)
        low, high = ((low, high), (low, high), (high - 1, high), (low, min(low + 2, high)))[
            seed % 4
        ]
        values = rng.integers(low, high, shape)
        if kind.marks and rng.random() < 0.5:
            marked = (rng.random(shape) < 0.3) & (np.arange(tensor.size).reshape(shape) > 0)
            values = np.where(marked, rng.choice(kind.marks, shape), values)
    elif kind.marks and rng.random() < 0.6:
        values = np.where(_closed(rng, shape), _marks(kind, tensor)[0], portable(tensor.array))
    else:
        return fitted(kind, tensor, sizes)
    return fitted(kind, replace(tensor, data=values), sizes)


def _marks(kind: Kind, tensor: Tensor) -> list[float]:
    """In another dtype, a finite fill stays finite."""
    lowest = -DTYPES[tensor.dtype].largest
    return [mark if mark == -np.inf else max(mark, lowest) for mark in kind.marks]


def _fit_mask(kind: Kind, rows: Array, tensor: Tensor, sizes: Sizes) -> Array:
    open, closed = _marks(kind, tensor)
    shut = rows <= _MASKING / 2 if closed < 0 else (rows != 0) == bool(closed)
    shut[:, -1] &= ~shut.all(-1)
    return np.where(shut, closed, open)


def _fit_indices(kind: Kind, rows: Array, tensor: Tensor, sizes: Sizes) -> Array:
    count = max(kind.limit(sizes) - kind.lowest, 1)
    return np.where(np.isin(rows, kind.marks), rows, (rows - kind.lowest) % count + kind.lowest)


def _fit_offsets(kind: Kind, rows: Array, tensor: Tensor, sizes: Sizes) -> Array:
    rows = np.sort(rows.clip(0, kind.limit(sizes)))
    rows[:, 0], rows[:, -1] = 0, kind.limit(sizes)
    return rows


def _fit_logs(kind: Kind, rows: Array, tensor: Tensor, sizes: Sizes) -> Array:
    if _sums_to_one(np.exp(rows), 8 * DTYPES[tensor.dtype].unit):
        return rows
    shifted = (rows - rows.max(-1, keepdims=True)).clip(-8)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _fit_probabilities(kind: Kind, rows: Array, tensor: Tensor, sizes: Sizes) -> Array:
    if _sums_to_one(rows, DTYPES[tensor.dtype].unit):
        return rows
    weights = np.exp((rows - rows.max(-1, keepdims=True)).clip(-8))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


_FITS: dict[str, Callable[[Kind, Array, Tensor, Sizes], Array]] = {
    "numbers": lambda kind, rows, *_: rows,
    "positive": lambda kind, rows, *_: np.abs(rows),
    "unit": lambda kind, rows, *_: np.where(np.abs(rows) <= 1, np.abs(rows), np.abs(rows) % 1),
    "probabilities": _fit_probabilities,
    "log_probabilities": _fit_logs,
    "mask": _fit_mask,
    "indices": _fit_indices,
    "offsets": _fit_offsets,
}


@np.errstate(all="ignore")
def fitted(kind: Kind, tensor: Tensor, sizes: Sizes) -> Tensor:
    """The tensor itself, if it is of this kind."""
    if not tensor.size or (kind.name == "numbers" and not kind.doubled):
        return tensor
    wide = np.float64 if DTYPES[tensor.dtype].floating else np.int64
    given = _rows(portable(tensor.array).astype(wide))
    rows = _FITS[kind.name](kind, given.copy(), tensor, sizes)
    if kind.doubled and rows.shape[1] % 2 == 0:
        rows = np.tile(rows[:, : rows.shape[1] // 2], 2)
    same = np.array_equal(DTYPES[tensor.dtype].round(rows).ravel(), tensor.array.ravel())
    return tensor if same else replace(tensor, data=rows)
