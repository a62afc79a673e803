"""What a lane is told to do, and what it may ask of the board that it reports to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ulpfuzz.findings.known import Entry, Standing
from ulpfuzz.findings.registry import Board
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Limits

from .tally import Tally


@dataclass(frozen=True)
class Position:
    """How far a lane has come, so that another can go on from there."""

    steps: int = 0
    """The corpus cases, and then the configs, that it has finished."""
    open_case: Case | None = None
    """A failure that it is shrinking."""


@dataclass(frozen=True)
class Plan:
    seed: int
    deadline: float | None = None
    """On the monotonic clock, which all processes of a machine share."""
    cases: int | None = None
    ops: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    backends: Sequence[str] | None = None
    corpus: Sequence[Case] = ()
    max_ulp: float | None = None
    limits: Limits = field(default_factory=Limits)
    index: int = 0
    stride: int = 1
    """Its configs have the numbers `index`, `index + stride`, and so on."""
    learns: bool = False
    """Whether a timed run steers by what it has seen. Off until the benchmark shows a gain."""
    resumes: Position | None = None
    """Where a lost lane had come to, if this one stands in for it."""

    def part(self, index: int, count: int) -> "Plan":
        """One of `count` plans that share this one's work."""
        return replace(
            self,
            corpus=self.corpus[index::count],
            index=self.index + index * self.stride,
            stride=self.stride * count,
        )


class RunBoard(Board, Protocol):
    def introduce(self, versions: dict[str, str]) -> None: ...

    def next_entry(self, backends: Collection[str]) -> Entry | None:
        """A known entry whose case is yet to be replayed. Each goes to one lane."""

    def put_back(self, entry: Entry) -> None:
        """Let another lane have an entry, unless it is settled."""

    def settle(self, id: str, standing: Standing) -> None: ...

    def unsettled(self) -> bool:
        """Whether some lane is still replaying an entry."""

    def failed(self, case: Case, trace: str) -> None: ...

    def progress(self, tally: Tally) -> bool:
        """Add to the run's tally. False once the run should stop."""
