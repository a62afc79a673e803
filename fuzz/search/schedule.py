"""Sharing a timed run between backends, so that a slow one never holds up a fast one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ulpfuzz.backends.base import has_sparse
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner

_COMPILER_SHARE = 0.25
_NAIVE_SHARE = 0.005
_LONG_SHARE, _LATER_LONG_SHARE = 0.35, 0.08
"""While the deck of long cases is gone through for the first time, and afterwards."""
_LONG_DELAY = 15
"""Seconds before the first long case. Small ones find the first faults sooner."""
_EAGER_VALUES, _COMPILED_VALUES = (4, 1 << 15), (64, 1 << 17)
"""The most value sets for a config, and the most work that they may add up to."""


def value_sets(case: Case, compiled: bool) -> int:
    """A sparse program is compiled anew for each count of entries, so more values save nothing."""
    most, work = _COMPILED_VALUES if compiled and not has_sparse(case) else _EAGER_VALUES
    return max(min(most, work // max(case.size + case.work // 16, 1)), 1)


class Schedule:
    """Eager backends run every case. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included. So do long cases.
    """

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._spent = dict.fromkeys(runners, 0.0)
        self._start, self._in_long = time.monotonic(), False
        self._next_long = self._start + _LONG_DELAY
        self.accountable = [r for r in runners if r.backend.accountable] or list(runners)

    def charge(self, runner: Runner, seconds: float) -> None:
        self._spent[runner] += 0 if self._in_long else seconds

    def due(self) -> list[Runner]:
        elapsed, accountable = time.monotonic() - self._start, self.accountable
        fast = [runner for runner in accountable if not runner.backend.compiles] or accountable
        slow_share = _COMPILER_SHARE / max(len(accountable) - len(fast), 1)
        return [
            runner
            for runner, spent in self._spent.items()
            if runner in fast
            or spent <= (slow_share if runner in accountable else _NAIVE_SHARE) * elapsed
        ]

    def long_is_due(self) -> bool:
        return time.monotonic() > self._next_long

    @contextmanager
    def long(self, first_round: bool) -> Iterator[None]:
        start, self._in_long = time.monotonic(), True
        yield
        share = _LONG_SHARE if first_round else _LATER_LONG_SHARE
        self._next_long += (time.monotonic() - start) / share
        self._in_long = False
