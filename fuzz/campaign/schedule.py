"""The order of a run's cases: a table of sources, and the share of the run that each gets.

The order depends on the seed and the backends, never on a clock. So `--time` and `--cases` explore
the same cases, and any number of searchers or shards divide them without a gap.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ulpfuzz.generation.aimed import Aimed
from ulpfuzz.generation.batch import Batch
from ulpfuzz.generation.calls import Calls
from ulpfuzz.generation.drawn import Drawn
from ulpfuzz.generation.kernels import Kernels
from ulpfuzz.generation.rounds import (
    LayoutRound,
    LongRound,
    ProductionRound,
    StorageRound,
    ValueRound,
)
from ulpfuzz.generation.stream import Cell, Stream
from ulpfuzz.strategies.aim import Aim

from .plan import Plan


class Source(Protocol):
    @property
    def cells(self) -> Sequence[Cell]:
        """What its first round visits, one in each turn."""

    def batches(self, number: int) -> Iterator[Batch]:
        """Those of its turn with this number."""


@dataclass(frozen=True)
class Share:
    source: type
    cases: int
    """In each turn. Drawn cases fill a turn that has fewer."""
    seconds: float
    """What a turn typically takes on the default backends."""
    first_round: float
    later: float
    """Its share of the time, while it visits its cells for the first time and afterwards."""
    start: float = 0
    """The seconds before its first turn. Small drawn cases find the first faults soonest."""
    hurried_below: int = 1
    """A first round of fewer cells goes faster, since a compiler has time for few turns."""


DRAWN = Share(Drawn, cases=2, seconds=0.025, first_round=0.4, later=0.4)
AIMED = Share(Aimed, cases=6, seconds=0.05, first_round=0.27, later=0.27, start=1)
KERNELS = Share(Kernels, cases=1, seconds=0.03, first_round=0.4, later=0.4)
CALLS = Share(
    Calls, cases=4, seconds=0.05, first_round=0.1, later=0.08, start=0.1, hurried_below=50
)
SHARES = (
    DRAWN,
    CALLS,
    AIMED,
    KERNELS,
    Share(LongRound, cases=3, seconds=0.5, first_round=0.3, later=0.04, start=5),
    Share(ProductionRound, cases=1, seconds=0.05, first_round=0.04, later=0.03, start=0.1),
    Share(ValueRound, cases=39, seconds=0.25, first_round=0.35, later=0.05, start=2),
    Share(StorageRound, cases=15, seconds=0.08, first_round=0.04, later=0.02, start=3),
    Share(LayoutRound, cases=6, seconds=0.06, first_round=0.08, later=0.02, start=3),
)


def _order(sources: dict[Share, Source], cases: int | None) -> Iterator[tuple[Share, int, int]]:
    """Every turn of a run: whose it is, its number among that source's, and its count of cases."""
    due, taken = {share: share.start for share in sources}, dict.fromkeys(sources, 0)
    while due and (cases is None or cases > 0):
        share = min(due, key=due.__getitem__)
        yield share, taken[share], share.cases if cases is None else min(share.cases, cases)
        first_round = taken[share] < len(sources[share].cells)
        haste = min(len(sources[share].cells) / share.hurried_below, 1)
        due[share] += share.seconds * (
            haste / share.first_round if first_round else 1 / share.later
        )
        taken[share] += 1
        cases = None if cases is None else cases - share.cases


def _first_cases(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        yield replace(batch, cases=batch.cases[:count])
        if (count := count - len(batch.cases)) <= 0:
            return


def turns(
    plan: Plan,
    stream: Stream,
    aims: Mapping[str, Aim],
    kernels: Kernels,
    forms: Collection[str] = (),
) -> Iterator[Iterator[Batch]]:
    """The batches of each turn that falls to this plan. A turn draws nothing until it is read.

    `forms` are the call forms that some backend takes.
    """
    drawn = Drawn(stream, [case for case in plan.corpus if not case.traced])
    made: dict[Share, Source] = {DRAWN: drawn, AIMED: Aimed(stream, aims), KERNELS: kernels}
    made[CALLS] = Calls(stream, forms)
    sources = {share: made.get(share) or share.source(stream) for share in SHARES}
    sources = {share: source for share, source in sources.items() if source.cells}
    for position, (share, number, count) in enumerate(_order(sources, plan.cases)):
        if number % plan.stride == plan.index:
            filled = itertools.chain(
                sources[share].batches(number), drawn.endless("fill", position)
            )
            yield _first_cases(filled, count)
