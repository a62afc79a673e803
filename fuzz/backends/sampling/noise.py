"""The rounding errors of one sampled run, on tensors of float64.

A run is a machine with a few bits fewer than the real one, whose numbers lie on a grid that is
shifted at random. Its errors are larger than any correct kernel's typical ones, so a dozen runs
also meet the rare events, such as a ReLU that just shuts. On a grid, equal values round alike and
small terms are absorbed, as they really are.
"""

import math
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from ulpfuzz.strategies.dtypes import Array

_COARSER = {2: 2, 4: 4, 8: 4}
"""Bits that the grid lacks, by the bytes of a dtype. In 16 bits, more would drown the values."""
_MANTISSA = 52
_POOL = 1 << 18


@cache
def _pool() -> tuple[Array, Array]:
    """Numbers from -1 to 1, and integers of 64 bits. Reading them is faster than drawing any."""
    bits = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 2 * _POOL)
    return bits / 2.0**63, bits


class _Format(NamedTuple):
    spare: int
    """The bits of float64 that are 0 in each number that the dtype holds."""
    step: int
    """The bits that lie below a step of the grid."""
    smallest: float
    largest: float


@cache
def _format(dtype: torch.dtype) -> _Format:
    info = torch.finfo(dtype)
    lost = _MANTISSA + round(math.log2(info.eps))
    # Nothing wider can tell which results in float64 are exact, but short ones mostly are.
    spare = lost or _format(torch.float32).spare
    return _Format(spare, lost + _COARSER[dtype.itemsize], info.smallest_normal, info.max)


@cache
def unit_of(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps / 2)


def working_unit(dtype: torch.dtype) -> float:
    return unit_of(dtype if dtype.itemsize > 4 else torch.float32)


class Noise:
    """It computes in NumPy, whose calls on small arrays cost a fraction of PyTorch's."""

    def __init__(self, seed: int) -> None:
        self._random = Random(seed)
        self._phase = self._random.getrandbits(_MANTISSA)
        """Of every dtype's grid, so that a cast to a wider dtype and back changes nothing."""
        self._dither = seed % 3
        """Half a step or a quarter. Two values that nearly agree are then rounded apart too."""
        self._flushes = seed % 2 == 1

    def _some(self, pool: Array, shape: tuple[int, ...]) -> Array:
        count = math.prod(shape)
        starts = [self._random.randrange(_POOL) for _ in range(0, count or 1, _POOL)]
        pieces = [pool[start : start + min(count, _POOL)] for start in starts]
        return (np.concatenate(pieces)[:count] if count > _POOL else pieces[0]).reshape(shape)

    def uniform(self, like: torch.Tensor) -> torch.Tensor:
        """From -1 to 1. It must not be written to."""
        return torch.from_numpy(self._some(_pool()[0], like.shape))

    def moved(self, values: torch.Tensor, share: float) -> torch.Tensor:
        """Each by up to this share of itself."""
        return torch.addcmul(values, values.nan_to_num(0, 0, 0), self.uniform(values), value=share)

    def scaled(self, values: torch.Tensor, share: float) -> torch.Tensor:
        """All by one factor, within this share of 1."""
        return values * (1 + self._random.uniform(-share, share))

    @np.errstate(all="ignore")
    def rounded(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """On the grid. What the dtype holds exactly stays as it is, as does what is on the grid."""
        values, form = np.atleast_1d(tensor.numpy(force=True)), _format(dtype)
        bits, size = values.view(np.int64), np.abs(values)
        half, phase = 1 << (form.step - 1), self._phase % (1 << form.step)
        moved = bits + (half - phase)
        if self._dither:
            moved += self._some(_pool()[1], values.shape) >> (63 - form.step + self._dither)
        moved &= -2 * half
        moved += phase
        result = moved.view(np.float64)
        np.copyto(result, values, where=bits & ((1 << form.spare) - 1) == 0)
        if not size.min() >= form.smallest and (tiny := (size < form.smallest) & (size > 0)).any():
            result[tiny] = self._underflowed(values[tiny], dtype)
        if not size.max() < form.largest / 2:
            beyond = ~(size <= form.largest * (1 + unit_of(dtype)))
            result.clip(-form.largest, form.largest, out=result)
            result[beyond] = values[beyond] * np.inf
        return torch.from_numpy(result.reshape(tensor.shape))

    def _underflowed(self, values: Array, dtype: torch.dtype) -> Array:
        if self._flushes and dtype != torch.float16:  # GPUs flush what is below float32's range.
            return values * 0
        step = 2 * _format(dtype).smallest * unit_of(dtype)
        moved = np.abs(values) + 4 * step * self._some(_pool()[0], values.shape)
        return np.where(values % step == 0, values, np.copysign(moved.clip(0), values))
