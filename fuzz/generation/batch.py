"""The unit of work, which every source of cases yields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ulpfuzz.strategies.case import Case


class Origin(Enum):
    """Where a batch comes from, which decides how closely its failures are looked at."""

    DRAWN = auto()
    """Most of its failures are repeats, so only a sample of those is shrunk."""
    DERIVED = auto()
    """Made from a new finding. It is treated as drawn, but does not count towards `--cases`."""
    OWED = auto()
    """Drawn for a user's kernel that chance has not reached. It is counted only if the kernel
    takes it, and never towards `--cases`."""
    SAVED = auto()
    """From a corpus. It may be the only example of a fault, so each failure is shrunk."""
    GIVEN = auto()
    """Named by the user. A failure is reported as it stands."""


@dataclass(frozen=True)
class Batch:
    """One config with one or more sets of values."""

    cases: Sequence[Case]
    origin: Origin = Origin.DRAWN
    rare: bool = False
    """Whether a run is unlikely to meet its like again, so that no slow backend may skip it."""
    aimed_at: str = ""
    """The backend that it was drawn for. A timed run spares the others."""
    on_result: Callable[[bool], None] = lambda refused: None
    """Tells its source whether that backend refused it."""
