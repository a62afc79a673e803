"""Sharing a timed run between backends, so that a slow one never holds up a fast one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ulpfuzz.workers.runner import Runner

_COMPILER_SHARE = 0.25
_NAIVE_SHARE = 0.005
_LONG_SHARE = 0.35
_LONG_DELAY = 15
"""Seconds before the first long case. Small ones find the first faults sooner."""


class Schedule:
    """Eager backends run every case. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included. So do long cases.
    """

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._spent = dict.fromkeys(runners, 0.0)
        self._start, self._long_spent, self._in_long = time.monotonic(), 0.0, False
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
        return self._long_spent < _LONG_SHARE * (time.monotonic() - self._start - _LONG_DELAY)

    @contextmanager
    def long(self) -> Iterator[None]:
        start, self._in_long = time.monotonic(), True
        yield
        self._long_spent += time.monotonic() - start
        self._in_long = False
