"""Keeping slow backends from holding up fast ones, in a run that has only so much time."""

from collections import defaultdict
from collections.abc import Sequence

from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.workers.runner import Clock, Runner

_COMPILER_SHARES = {Origin.DRAWN: 0.1, Origin.DERIVED: 0.04}
_NAIVE_SHARE = 0.005


class Pacing:
    """Eager backends run every batch. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included.
    """

    def __init__(self, runners: Sequence[Runner], clock: Clock) -> None:
        self._runners, self._clock, self._start = runners, clock, clock()
        self._spent: defaultdict[tuple[Runner, Origin], float] = defaultdict(float)
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        self._fast = [r for r in self._accountable if not r.backend.compiles] or self._accountable

    def charge(self, runner: Runner, batch: Batch, seconds: float) -> None:
        self._spent[runner, batch.origin] += 0 if batch.rare else seconds

    def has_time(self, runner: Runner, origin: Origin) -> bool:
        if runner in self._fast:
            return True
        share = _NAIVE_SHARE
        if runner in self._accountable:
            share = _COMPILER_SHARES[origin] / (len(self._accountable) - len(self._fast))
        return self._spent[runner, origin] <= share * (self._clock() - self._start)

    def due(self, batch: Batch) -> list[Runner]:
        if batch.aimed_at:
            return [runner for runner in self._runners if runner.backend.name == batch.aimed_at]
        if batch.rare:
            return self._accountable
        return [runner for runner in self._runners if self.has_time(runner, batch.origin)]
