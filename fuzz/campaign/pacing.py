"""Keeping slow backends from holding up fast ones, in a run that has only so much time."""

from collections.abc import Sequence

from ulpfuzz.generation.batch import Batch
from ulpfuzz.workers.runner import Clock, Runner

_COMPILER_SHARE = 0.14
_NAIVE_SHARE = 0.005


class Pacing:
    """Eager backends run every batch. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included.
    """

    def __init__(self, runners: Sequence[Runner], clock: Clock) -> None:
        self._clock, self._start = clock, clock()
        self._spent = dict.fromkeys(runners, 0.0)
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        self._fast = [r for r in self._accountable if not r.backend.compiles] or self._accountable

    def charge(self, runner: Runner, batch: Batch, seconds: float) -> None:
        self._spent[runner] += 0 if batch.rare else seconds

    def _share(self, runner: Runner) -> float:
        if runner not in self._accountable:
            return _NAIVE_SHARE
        return _COMPILER_SHARE / (len(self._accountable) - len(self._fast))

    def due(self, batch: Batch) -> list[Runner]:
        if batch.aimed_at:
            return [runner for runner in self._spent if runner.backend.name == batch.aimed_at]
        if batch.rare:
            return self._accountable
        elapsed = self._clock() - self._start
        return [
            runner
            for runner, spent in self._spent.items()
            if runner in self._fast or spent <= self._share(runner) * elapsed
        ]
