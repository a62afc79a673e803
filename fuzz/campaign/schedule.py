"""Which source draws next: a table of sources, and the share of the run that each gets."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from ulpfuzz.strategies.ops import OPS

from .jobs import Lane, Turn
from .plan import Plan


@dataclass(frozen=True)
class Share:
    cases: int
    """In each turn. Drawn cases fill a turn that has fewer."""
    seconds: float
    """What a turn is charged under `--cases`. A timed run measures that."""
    first_round: float
    later: float
    """Its share of the time, while it visits its cells for the first time and afterwards."""
    start: float = 0
    """The seconds before its first turn. Small drawn cases find the first faults soonest."""
    hurried_below: int = 1
    """A first round of fewer cells goes faster, since each may have been asked for by name, and a
    compiler has time for few turns.
    """
    endless: bool = False
    """Whether it has any number of cases for a turn. A timed run then takes them for a while."""


SHARES = {
    "drawn": Share(cases=2, seconds=0.025, first_round=1.1, later=0.7, endless=True),
    "calls": Share(cases=4, seconds=0.05, first_round=0.11, later=0.1, start=0.1, hurried_below=50),
    "aimed": Share(cases=6, seconds=0.05, first_round=0.33, later=0.33, start=0.6, endless=True),
    "kernels": Share(cases=1, seconds=0.03, first_round=0.7, later=0.7),
    "functions": Share(
        cases=4, seconds=0.15, first_round=0.25, later=0.3, start=12, hurried_below=400
    ),
    "programs": Share(cases=1, seconds=1, first_round=1.6, later=1.6, start=1.2),
    "long": Share(cases=3, seconds=0.5, first_round=0.35, later=0.06, start=3),
    "production": Share(cases=1, seconds=0.05, first_round=0.06, later=0.04, start=0.1),
    "values": Share(cases=54, seconds=0.25, first_round=2, later=0.1, start=1),
    "further values": Share(cases=54, seconds=0.25, first_round=0.3, later=0.03, start=4),
    "storage": Share(cases=15, seconds=0.08, first_round=0.06, later=0.03, start=2),
    "layouts": Share(cases=6, seconds=0.06, first_round=0.13, later=0.03, start=2),
}
_OF_NAMESAKES = 1 / 4
"""Scales the functions' share in a run that names only our own ops, which the others draw too."""
_SMOOTHING = 8
"""A source's cost is about the mean of so many turns."""


class Schedule:
    """Under `--cases` its order never depends on a clock, so shards divide it without a gap."""

    def __init__(
        self, plan: Plan, lane: Lane, cells: Mapping[str, int], taken: Mapping[str, int]
    ) -> None:
        """`taken` are the turns that each source has had in earlier runs."""
        self._plan, self._lane, self._cells, self._left = plan, lane, cells, plan.cases
        self.taken = Counter(taken)
        self._due = {name: share.start for name, share in SHARES.items() if cells.get(name)}
        slowness = 1 if plan.cases else lane.slowness
        self._cost = {name: share.seconds * slowness for name, share in SHARES.items()}
        self.progress = 0.0
        """Its seconds so far, over its lane's weight. The lane that is furthest behind is next."""

    @property
    def finished(self) -> bool:
        return not self._due or (self._left is not None and self._left <= 0)

    def charge(self, source: str, seconds: float) -> None:
        if self._plan.cases is None:
            surprise = seconds - self._cost[source]
            self._due[source] += surprise / self._share(source)
            self._cost[source] += surprise / _SMOOTHING
            self.progress += surprise / self._lane.weight

    def _share(self, source: str) -> float:
        share, cells = SHARES[source], self._cells[source]
        hurried = share.first_round / min(cells / share.hurried_below, 1)
        ops = self._plan.ops
        namesakes = source == "functions" and ops and all(op in OPS for op in ops)
        later = share.later * (_OF_NAMESAKES if namesakes else 1)
        return hurried if self.taken[source] < cells else later

    def turns(self, seconds: float) -> list[Turn]:
        """The next of this shard's turns, for about that long."""
        turns = []
        while seconds > 0 and not self.finished:
            name = min(self._due, key=self._due.__getitem__)
            share, number, cells = SHARES[name], self.taken[name], self._cells[name]
            self._due[name] += self._cost[name] / self._share(name)
            self.taken[name] += 1
            if number % self._plan.shards == self._plan.shard:
                cases = min(share.cases, self._left or share.cases)
                open_ended = self._left is None and share.endless and number >= cells
                turns.append(Turn(self._lane, name, number, None if open_ended else cases))
                self.progress += self._cost[name] / self._lane.weight
                seconds -= seconds if open_ended else self._cost[name]
            if self._left is not None:
                self._left -= share.cases
        return turns
