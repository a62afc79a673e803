"""One process's share of a run: it draws cases, and runs them on its own backend workers."""

import itertools
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import select
from ulpfuzz.workers.runner import BackendMissing, Limits, OutOfTime, Runner, available

from .check import check, gravest
from .evidence import HANG_PATIENCE
from .finding import failures
from .investigate import Board, Investigator
from .known import Entry, Standing, recheck
from .stream import VALUE_SETS, Stream
from .tally import Tally

_REPORT_SECONDS = 0.3
_WAIT_SECONDS = 0.02
_COMPILER_SHARE = 0.35
_NAIVE_SHARE = 0.01
_EAGER_VALUE_SETS = 2
"""Where a new config is cheap, more configs find more than more values do."""
_LARGE = 1 << 17
"""Past this much work, a timed run gives a config one set of values."""
_SECONDS_PER_STEP = 4e-6
"""What a large case may cost, reference included. It is not started without that much time left."""


@dataclass(frozen=True)
class Plan:
    seed: int
    lanes: int
    deadline: float | None = None
    """On the monotonic clock, which all processes of a machine share."""
    cases: int | None = None
    ops: Sequence[str] | None = None
    dtypes: Sequence[str] | None = None
    backends: Sequence[str] | None = None
    corpus: Sequence[Case] = ()
    max_ulp: float | None = None
    limits: Limits = field(default_factory=Limits)


class RunBoard(Board, Protocol):
    def introduce(self, versions: dict[str, str]) -> None: ...

    def next_entry(self) -> Entry | None:
        """A known entry whose case is yet to be replayed. Each goes to one lane."""

    def settle(self, id: str, standing: Standing) -> None: ...

    def unsettled(self) -> bool:
        """Whether some lane is still replaying an entry."""

    def failed(self, case: Case, trace: str) -> None: ...

    def progress(self, tally: Tally) -> bool:
        """Add to the run's tally. False once the run should stop."""


class _Schedule:
    """Shares time between backends, so that a slow one never holds up a fast one.

    Eager backends run every case. One that compiles, or that is only there for comparison, sits
    out while it has had more than its share of the time, shrinking included.
    """

    def __init__(self, runners: Sequence[Runner]) -> None:
        self._spent = dict.fromkeys(runners, 0.0)
        self._start = time.monotonic()

    def charge(self, runner: Runner, seconds: float) -> None:
        self._spent[runner] += seconds

    def due(self) -> list[Runner]:
        elapsed = time.monotonic() - self._start
        accountable = [r for r in self._spent if r.backend.accountable] or list(self._spent)
        fast = [runner for runner in accountable if not runner.backend.compiles] or accountable

        def share(runner: Runner) -> float:
            return (
                _COMPILER_SHARE / max(len(accountable) - len(fast), 1)
                if runner in accountable
                else _NAIVE_SHARE
            )

        return [r for r, spent in self._spent.items() if r in fast or spent <= share(r) * elapsed]


class _Lane:
    def __init__(self, plan: Plan, runners: Sequence[Runner], board: RunBoard) -> None:
        self._plan, self._runners, self._board = plan, runners, board
        self._investigators = {r: Investigator(r, board, plan.max_ulp, runners) for r in runners}
        self._schedule = _Schedule(runners)
        self._tally, self._reported, self._going = Tally(), time.monotonic(), True
        self._last_start = float("inf")
        if plan.deadline is not None:
            # The last moments are kept for shrinking what the last cases found.
            self._last_start = plan.deadline - min((plan.deadline - time.monotonic()) * 0.04, 10)
            for runner in runners:
                runner.deadline = plan.deadline

    def report(self) -> None:
        self._going = self._board.progress(self._tally)
        self._tally, self._reported = Tally(), time.monotonic()

    def _seconds_left(self) -> float:
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self.report()
        return self._last_start - time.monotonic() if self._going else 0

    def recheck_known(self) -> None:
        """No lane goes on until all are settled, or it would find the known faults anew."""
        while self._seconds_left() > 0 and (entry := self._board.next_entry()):
            assert entry.case is not None
            standing = Standing.not_run("ulpfuzz itself failed on its case")
            with self._surviving(entry.case):
                standing = recheck(entry, self._runners, self._plan.max_ulp)
            self._board.settle(entry.id, standing)
        while self._seconds_left() > 0 and self._board.unsettled():
            time.sleep(_WAIT_SECONDS)

    def replay(self, cases: Sequence[Case]) -> None:
        for case in itertools.takewhile(lambda _: self._seconds_left() > 0, cases):
            with self._surviving(case):
                self._run(case, self._runners, saved=True)

    def explore(self, index: int) -> None:
        plan, judged = self._plan, [r for r in self._runners if r.backend.accountable]
        runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
        ops = [op for op in select(plan.ops, plan.dtypes) if op in runnable]
        stream = Stream(plan.seed, ops or plan.ops, plan.dtypes)
        timed, self._schedule = plan.cases is None, _Schedule(self._runners)
        for number in itertools.count(index, plan.lanes):
            count = VALUE_SETS if plan.cases is None else plan.cases - number * VALUE_SETS
            if count <= 0 or self._seconds_left() <= 0:
                return
            runners = self._schedule.due() if timed else self._runners
            if timed and not any(runner.backend.compiles for runner in runners):
                count = _EAGER_VALUE_SETS
            cases = stream.config(number, min(count, VALUE_SETS))
            for case in cases[:1] if timed and cases[0].work > _LARGE else cases:
                if self._seconds_left() > case.work * _SECONDS_PER_STEP:
                    with self._surviving(case):
                        self._run(case, runners)

    @contextmanager
    def _surviving(self, case: Case) -> Iterator[None]:
        """A bug of ours on one case makes the run incomplete, but need not waste the rest of it."""
        try:
            yield
        except (OutOfTime, BackendMissing):
            raise
        except Exception:
            self._board.failed(case, traceback.format_exc())

    def _run(self, case: Case, runners: Sequence[Runner], saved: bool = False) -> None:
        self._tally.count_case(case)
        judge = Judge(case, self._plan.max_ulp)
        for runner in runners:
            start, investigator = time.monotonic(), self._investigators[runner]
            runner.patience = HANG_PATIENCE if case.op in investigator.hanging_ops else 1
            outcomes = check(runner, judge)
            runner.patience = 1
            self._tally.count_outcome(runner.backend.name, gravest(outcomes))
            investigator.explored(time.monotonic() - start)
            if runner.backend.accountable:
                for failure in failures(gravest(outcomes)):
                    investigator.triage(failure, saved)
            self._schedule.charge(runner, time.monotonic() - start)


def run_lane(plan: Plan, index: int, board: RunBoard) -> None:
    with available(plan.backends, plan.limits) as runners:
        board.introduce({runner.backend.name: runner.description.version for runner in runners})
        lane = _Lane(plan, runners, board)
        with suppress(OutOfTime):
            lane.recheck_known()
            lane.replay(plan.corpus[index :: plan.lanes])
            lane.explore(index)
        lane.report()
