"""Sharing a timed run between kinds of work, so that a slow one never holds up a fast one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum, auto

from ulpfuzz.backends.base import has_sparse
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import Runner


class Work(Enum):
    DRAWN = auto()
    LONG = auto()
    VALUES = auto()
    STORAGE = auto()


_SHARES = {
    Work.DRAWN: (0.36, 0.36),
    Work.LONG: (0.26, 0.04),
    Work.VALUES: (0.34, 0.05),
    Work.STORAGE: (0.04, 0.02),
}
"""Of the exploring: while a deck is gone through for the first time, and afterwards."""
_HEAD_START = 5
"""Seconds of drawn cases before the first long one. Small ones find the first faults sooner."""
_COMPILER_SHARE = 0.14
_NAIVE_SHARE = 0.005
_EAGER_VALUES, _COMPILED_VALUES = (3, 1 << 14), (64, 1 << 16)
"""The most value sets for a config, and the most work that they may add up to."""


def value_sets(case: Case, compiled: bool) -> int:
    """A sparse program is compiled anew for each count of entries, so more values save nothing."""
    most, work = _COMPILED_VALUES if compiled and not has_sparse(case) else _EAGER_VALUES
    return max(min(most, work // max(case.size + case.work // 16, 1)), 1)


class Schedule:
    """Eager backends run every case. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included. Long cases and the
    first round of values are for all backends, and count against no share.
    """

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._spent, self._start = dict.fromkeys(runners, 0.0), time.monotonic()
        self._turns = dict.fromkeys(Work, 0.0) | {Work.LONG: _HEAD_START}
        self._work, self._for_all, self._shrinking = Work.DRAWN, False, 0.0
        self.accountable = [r for r in runners if r.backend.accountable] or list(runners)

    def charge(self, runner: Runner, running: float, shrinking: float) -> None:
        self._spent[runner] += 0 if self._for_all else shrinking + running
        self._shrinking += shrinking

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

    def due_for_a_card(self) -> list[Runner]:
        if self._for_all:
            return self.accountable
        due = [runner for runner in self.due() if runner in self.accountable]
        # Each format is a program of its own.
        return [r for r in due if not (r.backend.compiles and self._work == Work.STORAGE)] or due

    def next(self, possible: Sequence[Work]) -> Work:
        return min(possible, key=self._turns.__getitem__)

    @contextmanager
    def doing(self, work: Work, first_round: bool = True) -> Iterator[None]:
        start, self._work, self._shrinking = time.monotonic(), work, 0.0
        self._for_all = work == Work.LONG or (work == Work.VALUES and first_round)
        yield
        seconds = time.monotonic() - start - self._shrinking
        self._turns[work] += seconds / _SHARES[work][not first_round]
        self._work, self._for_all = Work.DRAWN, False
