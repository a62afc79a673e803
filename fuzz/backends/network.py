"""What a framework offers for a whole model. Each has a `network.py` that implements it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array, Shape
from ulpfuzz.strategies.errors import CaseError

from .base import Unsupported

Arrays = Mapping[str, Array]
Watch = Callable[[str, Array], None]
"""Is shown each layer's output, by the layer's name, as it is computed."""

MOST_STEPS = 12
"""In scaling one layer's weight. Its bias, or its activation, may keep it from the level."""


@dataclass(frozen=True)
class Port:
    """An input of a model, as far as the model declares it."""

    name: str
    shape: tuple[int | None, ...] | None = None
    dtype: str | None = None


@dataclass(frozen=True)
class Slot:
    """A weight or a buffer."""

    shape: Shape
    dtype: str
    role: str
    """One of "matrix", "gain", "shift" and "variance"."""


@dataclass(frozen=True)
class Computed:
    """What a call gave inside the model, whose kernels need not be any backend's."""

    case: Case
    """The call's own case, unless that had to round a Python number."""
    outputs: Arrays
    version: str
    traits: frozenset[str]


@dataclass(frozen=True)
class Call:
    """One arithmetic op that a model ran."""

    layer: str
    name: str
    """The framework's own."""
    case: Case | None
    reason: str = ""
    """Why there is no case."""
    computed: Computed | None = None
    """It is there whenever the case is."""


@contextmanager
def declining(op: str) -> Iterator[None]:
    """Turn a `CaseError`, which is about a case file, into a reason that is about a layer."""
    try:
        yield
    except CaseError as error:
        match error.field.split("."):
            case ["params" | "inputs", name]:
                part = f"this {name}"
            case ["inputs", name, aspect]:
                part = f"this {aspect} of {name}"
            case _:
                part = "these arguments"
        raise Unsupported(f"ulpfuzz's {op} does not take {part}") from None


class Network(ABC):
    version: str
    ports: list[Port]
    vocabulary: int | None = None
    """The rows of its largest embedding table."""

    @abstractmethod
    def capture(self, inputs: Arrays, sink: Callable[[Call], None]) -> None:
        """Run with the model's own weights. Ops that only move data are left out."""

    @abstractmethod
    def slots(self, inputs: Arrays) -> dict[str, Slot]: ...

    @abstractmethod
    def load(self, weights: Arrays) -> None: ...

    @abstractmethod
    def calibrate(self, inputs: Arrays, level: float) -> dict[str, int]:
        """Scale the loaded weights, until each layer's output has about this root mean square.

        Returns the powers of two by which it did.
        """

    @abstractmethod
    def run(self, inputs: Arrays, watch: Watch) -> dict[str, Array]:
        """The outputs, by their paths in the result."""


def step_towards(level: float, values: Array) -> int:
    """The power of two that brings values near a level, or 0 if they are near it."""
    finite = np.nan_to_num(np.abs(values).astype(np.float64), nan=0, posinf=0, neginf=0)
    size = math.sqrt(np.square(finite).mean()) if finite.size else 0
    distance = math.log2(level / size) if 0 < size < math.inf else 0
    return round(distance) if abs(distance) > 0.6 else 0
