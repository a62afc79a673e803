"""What came of one run of a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ulpfuzz.backends.base import Program
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.dtypes import Array, portable

from .history import NO_PAST, Past

_DAMAGE = {"InputChanged": "overwritten_input", "OutOfBounds": "out_of_bounds"}
"""The exceptions by which a `Kernel` tells of it, and their causes."""


@dataclass(frozen=True)
class Execution:
    """What came of one route to an op."""

    route: str
    verdict: Verdict | None = None
    """None if there are outputs to judge."""
    message: str = ""
    program: Program | None = None
    outputs: Mapping[str, tuple[Array, str]] = field(default_factory=dict)
    """Each array, and the dtype that it had in the backend."""
    kernels: tuple[str, ...] = ()
    log: Sequence[str] = ()
    """What the library itself printed of the kernels."""
    past: Past = NO_PAST
    """What its worker had run before."""
    damage: Sequence[tuple[str, str]] = ()
    """What it did to the memory of its inputs: each a cause, and the input's name."""

    def widened(self) -> "Execution":
        """With its outputs in dtypes that plain NumPy has, as a worker sends them."""
        outputs = {name: (portable(own), dtype) for name, (own, dtype) in self.outputs.items()}
        return replace(self, outputs=outputs)


def raising(run: Execution, exception: str, message: str, own_kernel: bool) -> Execution:
    if own_kernel and exception in _DAMAGE:
        return replace(
            run, verdict=Verdict.MEMORY, message=message, damage=[(_DAMAGE[exception], "")]
        )
    return replace(run, verdict=Verdict.ERROR, message=f"{exception}: {message}")
