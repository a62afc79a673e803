"""A failure that waits to be examined, and what is at stake in it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import Signature, group
from ulpfuzz.findings.repro import Files
from ulpfuzz.findings.severity import severity
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.dtypes import DTYPES

_QUICK = 1 << 15
"""Below this much work, a diagnosis takes a few hundredths of a second."""


class Stake(IntEnum):
    """What examining a failure may bring."""

    ROUTINE = 1
    """Probably nothing new."""
    MILD = 2
    GRAVE = 3
    """A `high` fault that nothing predicts."""


@dataclass(eq=False)
class Waiting:
    signature: Signature
    exemplar: Finding
    write_repro: Callable[[], Files]
    searcher: str
    """It saw the failure, and knows what its worker had run before."""
    like: str | None = None
    """The id of a finding or an entry that predicts it."""
    routine: bool = False
    """Whether it is probably nothing new, and can wait for spare time."""
    doubtful: bool = False
    """Whether it is grave, and what predicts it would predict any failure of its op."""
    undiagnosed: bool = False
    """Whether its diagnosis is due, as a job of its own."""
    slow: bool = False
    """Whether that was given up, or would be. It then waits as if one step less were at stake."""
    forerunners: int = 0
    """How many failures of its backend, kernel and verdict have been diagnosed."""
    row: str | None = None
    """Where it is reported as it stands, since its cause is known."""
    taken: bool = False
    high: bool = field(init=False)
    """Whether it would be reported so, were it never examined."""
    look: object = field(init=False)

    def __post_init__(self) -> None:
        self.becomes(self.exemplar)

    def becomes(self, exemplar: Finding) -> None:
        """More is known of the same failure."""
        self.exemplar, self.high = exemplar, severity(exemplar) == HIGH
        self.look = group(exemplar) if exemplar.cause else look_of(exemplar)

    @property
    def quick(self) -> bool:
        """Whether a quick diagnosis is due, which shows what the rest is worth."""
        return self.undiagnosed and self.exemplar.case.work < _QUICK

    @property
    def repeats(self) -> bool:
        """Whether it is mild, and its diagnosis would follow one of a failure like it."""
        return self.undiagnosed and self.forerunners > 0 and self.stake < Stake.GRAVE

    @property
    def stake(self) -> Stake:
        grave = self.high or (self.signature.grave and not self.exemplar.cause)
        if self.doubtful or (self.like is None and grave):
            return Stake.MILD if self.slow else Stake.GRAVE
        return Stake.ROUTINE if self.routine or self.slow else Stake.MILD


def look_of(finding: Finding) -> tuple[object, ...]:
    # A rounding is `extremal` if any other element of its case is.
    worst, narrow = finding.comparison.worst, DTYPES[finding.case.dtype].narrow
    rounds = finding.kind == Verdict.EXTREMAL and worst and worst.error < math.inf
    kind = Verdict.IMPRECISE if rounds and not finding.glaring else finding.kind
    # No way of computing explains what becomes of a NaN or an infinity in the input.
    peaks = (tensor.magnitude for tensor in finding.case.read.values())
    special = kind == Verdict.EXTREMAL and not all(map(math.isfinite, peaks))
    return finding.owners, kind, finding.comparison.cause, narrow, special
