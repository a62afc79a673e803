"""A few numbers that stand for a tensor, and how far rounding may move them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ulpfuzz.strategies.dtypes import Array, Shape, portable

from .inputs import stable

_PERIOD = 4099
_SUMS, _SAMPLES = 8, 8
_MARGIN = 4
_STEADY = 0.01
"""A tensor that jitter moves by more than this share of its size has had elements swap places."""
_GROSS = 0.1


@dataclass(frozen=True)
class Digest:
    shape: Shape
    moments: tuple[float, ...]
    """The mean and the root mean square, which do not depend on the order of the elements."""
    sums: tuple[float, ...]
    """Of all elements, under fixed random signs. They move by about as much as the elements do."""
    samples: tuple[float, ...]
    finite: bool
    constant: bool


@cache
def _signs(name: str, count: int) -> Array:
    return np.where(stable(name, (count, _SUMS)) < 0, -1.0, 1.0)


def digest(values: Array) -> Digest:
    size, rows = values.size, -(-values.size // _PERIOD)
    if not size:
        return Digest(values.shape, (0, 0), (0,) * _SUMS, (0,) * _SAMPLES, True, False)
    flat = np.zeros(rows * _PERIOD)
    flat[:size] = portable(values).ravel()
    constant = size > 1 and bool(flat[:size].min() == flat[:size].max())
    with np.errstate(all="ignore"):
        if not (finite := math.isfinite(power := float(flat @ flat))):
            np.nan_to_num(flat, copy=False, nan=0, posinf=0, neginf=0)
            power = min(float(flat @ flat), 1e300)
    by_row = flat.reshape(rows, _PERIOD) @ _signs("columns", _PERIOD)
    sums = (by_row * _signs("rows", 1 << rows.bit_length())[:rows]).sum(0) / math.sqrt(size)
    stride = next(n for n in itertools.count(size * 618 // 1000) if math.gcd(n, size) == 1)
    places = [(size // 3 + stride * step) % size for step in range(_SAMPLES)]
    moments = float(flat.sum() / size), math.sqrt(power / size)
    return Digest(
        values.shape, moments, tuple(sums.tolist()), tuple(flat[places].tolist()), finite, constant
    )


@dataclass(frozen=True)
class Band:
    values: tuple[float, ...]
    tolerance: float

    @classmethod
    def around(cls, values: Sequence[float], tolerance: float) -> "Band":
        """With no more digits than the tolerance calls for."""
        if not tolerance:
            return cls(tuple(values), 0)
        digits = 1 - math.floor(math.log10(tolerance))
        return cls(tuple(round(v, digits) for v in values), float(f"{tolerance * 1.1:.2g}"))

    def distance(self, values: Sequence[float]) -> float:
        return max(abs(a - b) for a, b in zip(self.values, values, strict=False))


@dataclass(frozen=True)
class Change:
    text: str
    gross: bool
    """Whether it is too large to stay out of what follows, unless that undoes it."""


@dataclass(frozen=True)
class Expectation:
    shape: tuple[int | None, ...]
    """None where rounding decides the size, as with a count of boxes."""
    moments: Band
    sums: Band | None = None
    samples: Band | None = None
    """Both are absent where rounding decides the order."""

    @classmethod
    def of(cls, base: Digest, probes: Sequence[Digest], jitter: float, kept: int) -> "Expectation":
        """From runs with every weight and input moved by a share of up to `jitter`."""
        size = base.moments[1]
        shapes = [probe.shape for probe in probes if len(probe.shape) == len(base.shape)]
        shape = tuple(
            n if all(s[a] == n for s in shapes) else None for a, n in enumerate(base.shape)
        )

        def moves(part: str) -> Array:
            return np.asarray(
                np.abs(np.subtract([getattr(p, part) for p in probes], getattr(base, part)))
            )

        noise = max(float(np.sqrt(np.square(moves("sums")).mean(1)).max()), jitter * size / 2)
        drift = _MARGIN * float(moves("moments").max())
        if shape != base.shape or noise > max(_STEADY, 16 * jitter) * size:
            # Which elements swap, and so how far the moments move, is a matter of chance.
            rows = max(base.shape[0] if base.shape else 1, 1)
            return cls(shape, Band.around(base.moments, max(drift, size / rows)))
        spread = _MARGIN * max(float(moves("samples").max()), _MARGIN * noise)
        return cls(
            shape,
            Band.around(base.moments, max(drift, _MARGIN * noise)),
            Band.around(base.sums[: max(kept // 2, 2)], _MARGIN * noise),
            Band.around(base.samples[:kept], spread),
        )

    def change(self, found: Digest) -> Change | None:
        fits = len(found.shape) == len(self.shape) and all(
            n in (None, m) for n, m in zip(self.shape, found.shape, strict=True)
        )
        if not fits:
            return Change(f"its shape is {list(found.shape)}, and was {list(self.shape)}", True)
        parts = (
            (self.moments, found.moments),
            (self.sums, found.sums),
            (self.samples, found.samples),
        )
        beyond = [
            (d, band.tolerance)
            for band, own in parts
            if band and not (d := band.distance(own)) <= band.tolerance
        ]
        if not beyond:
            return None
        distance, tolerance = max(beyond, key=lambda pair: pair[0] / (pair[1] or 1e-300))
        size = self.moments.values[1]
        text = f"it moved by {distance:.2g} on values of about {size:.2g}"
        text += f", and rounding explains {tolerance:.2g}"
        return Change(text, max(beyond)[0] > _GROSS * size)
