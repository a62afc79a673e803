"""A model's weights from the stable generator. What these functions give never changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ulpfuzz.backends.network import Arrays, Slot
from ulpfuzz.strategies.dtypes import DTYPES, Array, Shape

from .inputs import stable

ROLES = ("matrix", "gain", "shift", "variance")
_JITTER_PERIOD = 65521
_JITTER_ULPS = 32
_NARROW_JITTER_ULPS = 1


@dataclass(frozen=True)
class Weight:
    shape: Shape
    role: str
    powers: tuple[int, ...]
    """Of two, by which it is scaled in each pass."""


def first_guess(slot: Slot, levels: tuple[float, ...]) -> Weight:
    """Scaled so that a layer keeps the level of its input, before anything is measured."""

    def power(level: float) -> int:
        fan_in = math.prod(slot.shape[1:])
        scales = {"matrix": fan_in**-0.5, "gain": 1, "shift": level / 4, "variance": level**2}
        return round(math.log2(scales[slot.role]))

    return Weight(slot.shape, slot.role, tuple(map(power, levels)))


def unscaled(name: str, weight: Weight) -> Array:
    if weight.role in ("gain", "variance"):
        return np.asarray(stable(name, weight.shape, "uniform") + np.float32(0.5))
    return stable(name, weight.shape)


def scaled(values: Array, power: int, dtype: str) -> Array:
    return np.asarray(values * np.float32(2.0**power)).astype(DTYPES[dtype].numpy, copy=False)


def jitter_of(dtypes: set[str]) -> float:
    """The share by which probes move values: well beyond what another kernel's rounding does."""
    kinds = [DTYPES[name] for name in dtypes if name in DTYPES and DTYPES[name].floating]
    coarsest = max(kinds, key=lambda kind: kind.unit, default=DTYPES["float32"])
    return 2 * coarsest.unit * (_NARROW_JITTER_ULPS if coarsest.narrow else _JITTER_ULPS)


def jittered(arrays: Mapping[str, Array], share: float, probe: int) -> Arrays:
    """Probes come in opposite pairs, so that one of a pair tips any tie that either would."""
    noise = (stable(f"jitter {probe // 2}", (2 * _JITTER_PERIOD,), "uniform") * 2 - 1) * (
        share if probe % 2 else -share
    )
    result = dict(arrays)
    for position, (name, values) in enumerate(arrays.items()):
        if values.dtype.name in DTYPES and DTYPES[values.dtype.name].floating:
            own = np.resize(noise[position * 977 % _JITTER_PERIOD :][:_JITTER_PERIOD], values.shape)
            result[name] = np.asarray(values + values * own).astype(values.dtype, copy=False)
    return result
