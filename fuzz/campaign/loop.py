"""One process's share of a run: it draws cases, and runs them on its own backend workers."""

import itertools
import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.checking import Outcome, check_batch, failures
from ulpfuzz.findings.evidence import HANG_PATIENCE
from ulpfuzz.findings.known import Standing, recheck
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.generation.rounds import LongDeck, StorageDeck, ValueDeck
from ulpfuzz.generation.siblings import siblings
from ulpfuzz.generation.stream import VALUE_SETS, Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.workers.runner import BackendMissing, OutOfTime, Runner
from ulpfuzz.workers.starting import available

from .guide import Guide
from .plan import Plan, Position, RunBoard
from .schedule import Schedule, Work, value_sets
from .tally import Tally

_REPORT_SECONDS = 0.3
_WAIT_SECONDS = 0.02
_LARGE = 1 << 17
"""Past this much work, the value sets of a config run one by one, and a finding has no leads."""
_SECONDS_PER_ELEMENT, _SECONDS_PER_STEP = 3e-6, 1e-7
"""What a large case may cost, reference included. It is not started without that much time left."""

Mark = Callable[[Position], None]


def _seconds(case: Case) -> float:
    elements = case.size + math.prod(case.outputs["output"].shape)
    return elements * _SECONDS_PER_ELEMENT + case.work * _SECONDS_PER_STEP


class _Lane:
    def __init__(self, plan: Plan, runners: Sequence[Runner], board: RunBoard, mark: Mark) -> None:
        self._plan, self._runners, self._board, self._mark = plan, runners, board, mark
        self._investigators = {
            runner: Investigator(runner, board, plan.max_ulp, runners, self.report)
            for runner in runners
        }
        self._schedule = Schedule(runners)
        self._menu = select(plan.ops, plan.dtypes)
        self._tally, self._reported, self._going = Tally(), time.monotonic(), True
        self._steps = plan.resumes.steps if plan.resumes else 0
        self._last_start = float("inf")
        if plan.deadline is not None:
            # The last moments are kept for shrinking what the last cases found.
            self._last_start = plan.deadline - min((plan.deadline - time.monotonic()) * 0.04, 10)
            for runner in runners:
                runner.deadline = plan.deadline

    def report(self, open_case: Case | None = None) -> None:
        self._mark(Position(self._steps, open_case))
        self._going = self._board.progress(self._tally)
        self._tally, self._reported = Tally(), time.monotonic()

    def _seconds_left(self) -> float:
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self.report()
        return self._last_start - time.monotonic() if self._going else 0

    def recheck_known(self) -> None:
        """No lane goes on until all are settled, or it would find the known faults anew."""
        names = [runner.backend.name for runner in self._runners]
        while self._seconds_left() > 0 and (entry := self._board.next_entry(names)):
            assert entry.case is not None
            standing = Standing.not_run("ulpfuzz itself failed on its case")
            with self._surviving(entry.case):
                standing = recheck(entry, self._runners, self._plan.max_ulp)
            self._board.settle(entry.id, standing)
        while self._seconds_left() > 0 and self._board.unsettled():
            time.sleep(_WAIT_SECONDS)

    def replay(self) -> None:
        if (lost := self._plan.resumes) and lost.open_case:
            self._run_all([lost.open_case], self._runners)
        for case in self._plan.corpus[self._steps :]:
            if self._seconds_left() <= 0:
                return
            with self._surviving(case):
                self._run(
                    [case],
                    self._schedule.accountable if case.network else self._runners,
                    saved=not case.network,
                )
            self._steps += 1

    def explore(self) -> None:
        plan, judged = self._plan, [r for r in self._runners if r.backend.accountable]
        runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
        ops = [op for op in self._menu if op in runnable]
        stream = Stream(plan.seed, ops or plan.ops, plan.dtypes)
        if plan.cases is None:
            if plan.resumes is None:  # The other lanes already fill the time.
                self._explore_for_a_time(stream)
            return
        done = max(self._steps - len(plan.corpus), 0)
        for number in itertools.count(plan.index + done * plan.stride, plan.stride):
            if (count := plan.cases - number * VALUE_SETS) <= 0 or self._seconds_left() <= 0:
                return
            self._run_all(stream.config(number, min(count, VALUE_SETS)), self._runners)
            self._steps += 1

    def _explore_for_a_time(self, stream: Stream) -> None:
        plan, schedule = self._plan, Schedule(self._runners)
        self._schedule, guide = schedule, Guide(stream, plan.corpus, plan.learns)
        decks = {
            Work.LONG: LongDeck(stream),
            Work.VALUES: ValueDeck(stream),
            Work.STORAGE: StorageDeck(stream),
        }
        possible = [Work.DRAWN, *(work for work, deck in decks.items() if deck.cards)]
        numbers = {work: itertools.count(plan.index, plan.stride) for work in Work}
        while self._seconds_left() > 0:
            self._follow_leads(guide)
            number = next(numbers[work := schedule.next(possible)])
            if deck := decks.get(work):
                with schedule.doing(work, first_round=number < len(deck.cards)):
                    for cases in deck.deal(number):
                        self._run_all(cases, schedule.due_for_a_card())
            else:
                with schedule.doing(work):
                    self._run_drawn(stream, guide, number)

    def _run_drawn(self, stream: Stream, guide: Guide, number: int) -> None:
        case = guide.draw(number)
        cases = stream.value_sets(case, number, value_sets(case, compiled=False))
        guide.observe(outcomes := self._run_all(cases, self._schedule.due()))
        # A compiled program has cost far more than many further values do.
        ready = [r for r, own in outcomes.items() if r.backend.compiles and own[0].comparisons]
        if ready and (count := value_sets(case, compiled=True)) > len(cases):
            self._run_all(stream.value_sets(case, number, count)[len(cases) :], ready)

    def _follow_leads(self, guide: Guide) -> None:
        """A fault is often in another backend too, or in the ops that share its code."""
        eager = [runner for runner in self._schedule.accountable if not runner.backend.compiles]
        for runner, investigator in self._investigators.items():
            while investigator.leads:
                finding = investigator.leads.pop()
                if finding.case.work <= _LARGE:
                    guide.found(finding)
                    # The roundings are too many to compile, and the value deck meets them anyway.
                    others = eager if finding.rounds else self._schedule.accountable
                    self._run_all([finding.case], [r for r in others if r is not runner])
                    distant = runner in eager and finding.kind != Verdict.IMPRECISE
                    for case in siblings(finding.case, distant):
                        if selects(self._menu, case.op, case.dtype):
                            self._run_all([case], [runner])

    def _run_all(
        self, cases: Sequence[Case], runners: Sequence[Runner]
    ) -> dict[Runner, list[Outcome]]:
        """Run value sets of one config, as far as there is time. Returns the last outcomes."""
        outcomes: dict[Runner, list[Outcome]] = {}
        if cases and runners:
            step = 1 if cases[0].work > _LARGE else len(cases)
            for start in range(0, len(cases), step):
                if self._seconds_left() > _seconds(cases[0]):
                    with self._surviving(cases[start]):
                        outcomes = self._run(cases[start : start + step], runners)
        return outcomes

    @contextmanager
    def _surviving(self, case: Case) -> Iterator[None]:
        """A bug of ours on one case makes the run incomplete, but need not waste the rest of it."""
        try:
            yield
        except (OutOfTime, BackendMissing):
            raise
        except Exception:
            self._board.failed(case, traceback.format_exc())

    def _run(
        self, cases: Sequence[Case], runners: Sequence[Runner], saved: bool = False
    ) -> dict[Runner, list[Outcome]]:
        self._tally.count_case(case := cases[0], len(cases))
        judges, result = [Judge(case, self._plan.max_ulp) for case in cases], {}
        for runner in runners:
            if case.spec.steps and not (runner.backend.fuses or saved):
                continue
            start, investigator = time.monotonic(), self._investigators[runner]
            runner.patience = HANG_PATIENCE if case.op in investigator.hanging_ops else 1
            outcomes = result[runner] = check_batch(runner, judges)
            runner.patience = 1
            for outcome in outcomes:
                self._tally.count_outcome(runner.backend.name, outcome)
            investigator.explored(running := time.monotonic() - start)
            if runner.backend.accountable:
                # One config that fails alike on several value sets is one hit.
                failed = (
                    failure for outcome in reversed(outcomes) for failure in failures(outcome)
                )
                for failure in {(f.output, f.kind, f.glaring): f for f in failed}.values():
                    investigator.triage(failure, saved)
            self._schedule.charge(runner, running, time.monotonic() - start - running)
        return result


def run_lane(plan: Plan, board: RunBoard, mark: Mark = lambda position: None) -> None:
    keep_freed_memory()
    with available(plan.backends, plan.limits) as runners:
        board.introduce({runner.backend.name: runner.description.version for runner in runners})
        lane = _Lane(plan, runners, board, mark)
        with suppress(OutOfTime):
            lane.recheck_known()
            lane.replay()
            lane.explore()
        lane.report()
