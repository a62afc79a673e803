"""One process's share of a run: it draws cases, and runs them on its own backend workers."""

import itertools
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from ulpfuzz.oracle.heap import keep_freed_memory
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.workers.runner import BackendMissing, Limits, OutOfTime, Runner, available

from .check import check, gravest
from .evidence import HANG_PATIENCE
from .finding import failures
from .investigate import Board, Investigator
from .known import Entry, Standing, recheck
from .schedule import Schedule
from .siblings import siblings
from .stream import VALUE_SETS, Stream
from .tally import Tally

_REPORT_SECONDS = 0.3
_WAIT_SECONDS = 0.02
_COMPILED_VALUE_SETS = 8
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


class _Lane:
    def __init__(self, plan: Plan, runners: Sequence[Runner], board: RunBoard) -> None:
        self._plan, self._runners, self._board = plan, runners, board
        self._investigators = {r: Investigator(r, board, plan.max_ulp, runners) for r in runners}
        self._schedule = Schedule(runners)
        self._menu = select(plan.ops, plan.dtypes)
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
        ops = [op for op in self._menu if op in runnable]
        stream = Stream(plan.seed, ops or plan.ops, plan.dtypes)
        numbers = itertools.count(index, plan.lanes)
        if plan.cases is None:
            self._explore_for_a_time(stream, numbers, itertools.count(index, plan.lanes))
            return
        for number in numbers:
            if (count := plan.cases - number * VALUE_SETS) <= 0 or self._seconds_left() <= 0:
                return
            self._run_all(stream.config(number, min(count, VALUE_SETS)), self._runners)

    def _explore_for_a_time(
        self, stream: Stream, numbers: Iterator[int], long_numbers: Iterator[int]
    ) -> None:
        schedule = self._schedule = Schedule(self._runners)
        while self._seconds_left() > 0:
            self._follow_leads()
            if stream.deck and schedule.long_is_due():
                with schedule.long():
                    self._run_all(stream.long(next(long_numbers)), schedule.accountable)
                continue
            runners = schedule.due()
            compiling = any(runner.backend.compiles for runner in runners)
            cases = stream.config(
                next(numbers), _COMPILED_VALUE_SETS if compiling else _EAGER_VALUE_SETS
            )
            self._run_all(cases[:1] if cases[0].work > _LARGE else cases, runners)

    def _follow_leads(self) -> None:
        """A fault is often in another backend too, or in the ops that share its code."""
        eager = [runner for runner in self._schedule.accountable if not runner.backend.compiles]
        for runner, investigator in self._investigators.items():
            while investigator.leads:
                finding = investigator.leads.pop()
                if finding.case.work <= _LARGE:
                    self._run_all([finding.case], [other for other in eager if other is not runner])
                    distant = runner in eager and finding.kind != Verdict.IMPRECISE
                    alike = siblings(finding.case, distant)
                    self._run_all(
                        [c for c in alike if selects(self._menu, c.op, c.dtype)], [runner]
                    )

    def _run_all(self, cases: Sequence[Case], runners: Sequence[Runner]) -> None:
        for case in cases if runners else ():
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
            if case.spec.steps and not (runner.backend.fuses or saved):
                continue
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
    keep_freed_memory()
    with available(plan.backends, plan.limits) as runners:
        board.introduce({runner.backend.name: runner.description.version for runner in runners})
        lane = _Lane(plan, runners, board)
        with suppress(OutOfTime):
            lane.recheck_known()
            lane.replay(plan.corpus[index :: plan.lanes])
            lane.explore(index)
        lane.report()
