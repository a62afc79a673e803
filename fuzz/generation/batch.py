"""The unit of work, which every source of cases yields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.case import Case

from .stream import Cell


class Origin(Enum):
    """Where a batch comes from, which decides how closely its failures are looked at."""

    DRAWN = auto()
    NEAR = auto()
    """One step from a case of the corpus, so that it says nothing about how common a failure is."""
    DERIVED = auto()
    """Made from a new finding. It is not counted."""
    OWED = auto()
    """Drawn for a user's kernel that chance has not reached. It is counted only if the kernel
    takes it, and never towards `--cases`."""
    SAVED = auto()
    """From a corpus. It may be the only example of a fault, so each failure is examined."""
    GIVEN = auto()
    """The example of a user's kernel."""


@dataclass(frozen=True)
class Batch:
    """One config with one or more sets of values."""

    cases: Sequence[Case]
    origin: Origin = Origin.DRAWN
    aimed_at: str = ""
    """The backend that it was drawn for. A timed run spares the others."""
    on_result: Callable[[bool], None] = lambda refused: None
    """Tells its source whether that backend refused it."""
    judges: Sequence[Judge] = ()
    """One for each case, if its source has had to evaluate the reference already."""


class Source(Protocol):
    @property
    def cells(self) -> Sequence[Cell]:
        """What its first round visits, one in each turn."""

    def batches(self, number: int) -> Iterator[Batch]:
        """Those of its turn with this number."""
