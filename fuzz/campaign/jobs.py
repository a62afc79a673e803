"""The jobs that the manager hands to a searcher, and what a searcher sends back.

A searcher starts with `Ready`. It answers a job with any number of replies, and then with `Done`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ulpfuzz.findings.examining import Prior
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import Signature
from ulpfuzz.findings.known import Entry, Standing
from ulpfuzz.findings.repro import Files
from ulpfuzz.strategies.case import Case

from .results import Hits, Present
from .tally import Tally


@dataclass(frozen=True)
class Lane:
    """Backends that run the same drawn cases, at their own pace."""

    backends: tuple[str, ...]
    weight: float
    """Its share of the exploring, beside the other lanes."""
    slowness: int


@dataclass(frozen=True)
class Turn:
    """Cases that one source draws, as a function of the seed and this number."""

    lane: Lane
    source: str
    number: int
    cases: int | None
    """None for as many as a moment allows."""


@dataclass(frozen=True)
class Saved:
    """A case of the corpus."""

    position: int


@dataclass(frozen=True)
class Related:
    """A case that is made from a finding, or that an earlier run has left."""

    case: Case
    backends: Sequence[str]
    signature: str = ""
    """Its name in the history, if an earlier run had no time to examine it."""


@dataclass(frozen=True)
class Owed:
    """Cases for a part of a user's kernel that chance has not reached."""

    backend: str
    op: str
    part: str


Task = Turn | Saved | Related | Owed


@dataclass(frozen=True)
class Explore:
    tasks: Sequence[Task]
    hanging: frozenset[tuple[str, str]] = frozenset()
    """The backends and ops that are known to hang, and get little patience."""


@dataclass(frozen=True)
class Sighting:
    """One config that fails. Most are only counted."""

    signature: Signature
    hits: Hits
    exemplar: Finding | None = None
    write_repro: Callable[[], Files] = dict
    """With these two, the failure can be reported as it stands."""


@dataclass(frozen=True)
class Diagnose:
    """Only the first step of examining, which shows what the others are worth."""

    exemplar: Finding


@dataclass(frozen=True)
class Examine:
    exemplar: Finding
    prior: Prior


@dataclass(frozen=True)
class Glance:
    """At a failure that will be reported unexamined: what else fails on its case."""

    exemplar: Finding


@dataclass(frozen=True)
class Recheck:
    entry: Entry


Job = Explore | Diagnose | Examine | Glance | Recheck


@dataclass(frozen=True)
class Ready:
    backends: Mapping[str, Present]
    cells: Mapping[Lane, Mapping[str, int]]
    """By lane and source, the turns of its first round."""
    tally: Tally
    """It has what the run owes the user's own kernels."""


@dataclass(frozen=True)
class Explored:
    """The first task of the job that was not yet answered."""

    tally: Tally
    seconds: float


@dataclass(frozen=True)
class Found:
    finding: Finding | None
    """None if the failure did not recur, or if its diagnosis was given up as too slow."""


@dataclass(frozen=True)
class Broke:
    """ulpfuzz itself failed."""

    case: Case | None
    trace: str


@dataclass(frozen=True)
class Warned:
    text: str


@dataclass(frozen=True)
class Done:
    seconds: float


Reply = Ready | Sighting | Explored | Found | Standing | Broke | Warned | Done | Exception
"""An exception ends the searcher, and the run."""
