"""One process's share of `ulpfuzz run`: the known list, then the corpus, then the schedule."""

import itertools
import math
import time
import traceback
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.backends import BUILT_IN, kernel_names
from ulpfuzz.backends.base import has_sparse
from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.registry import Spot
from ulpfuzz.findings.severity import severity
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.generation.drawn import affordable
from ulpfuzz.generation.kernels import KernelDraws, Kernels
from ulpfuzz.generation.siblings import siblings, variations
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.runner import BackendMissing, Clock, OutOfTime, Runner
from ulpfuzz.workers.starting import available

from .loop import Checked, Loop
from .owed import batches_for, owed
from .pacing import Pacing
from .plan import Plan
from .results import Results
from .schedule import turns
from .tally import Tally

_REPORT_SECONDS = 0.3
_WAIT_SECONDS = 0.02
_RECHECK_SHARE = 0.03
_LARGE = 1 << 17
"""Past this much work, the sets of values of a config run one by one, and a finding is not tried
elsewhere."""
_SECONDS_PER_ELEMENT, _SECONDS_PER_STEP = 3e-6, 1e-7
"""What a large case may cost, reference included. It is not started without that much time left."""
_COMPILED_VALUE_SETS, _COMPILED_WORK = 64, 1 << 16
_OTHER_SIZES = (1, 5, 16)
_RESERVED_SHARE, _MOST_RESERVED = 0.04, 10
"""The last seconds of a run are kept for shrinking what the last cases found."""
_OWED_AFTER = 0.75
"""Of a timed run. The user's kernels that chance has not reached by then get cases of their own."""


def _menu(plan: Plan) -> dict[str, list[str]]:
    return select(plan.ops, plan.dtypes, kernel_names(plan.backends or ()))


def stream_for(plan: Plan, runners: Sequence[Runner]) -> Stream:
    """It draws only ops that some backend may run."""
    judged = [runner for runner in runners if runner.backend.accountable]
    runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
    ops = [op for op in _menu(plan) if op in runnable]
    if not ops and any(runner.description.kernels for runner in runners):
        return Stream(plan.seed, None, None, empty=True)
    # A kernel file that was written for six dtypes is given no others unless it is asked.
    built_in = all(runner.backend.name in BUILT_IN for runner in runners)
    return Stream(plan.seed, ops or plan.ops, plan.dtypes, bytes_unasked=built_in)


def _kernels(plan: Plan, runners: Sequence[Runner]) -> Kernels:
    draws = [
        (runner.backend.name, KernelDraws(reference, plan.dtypes))
        for runner in runners
        for name, reference in runner.references.items()
        if not plan.ops or name in plan.ops
    ]
    return Kernels(plan.seed, draws)


def _seconds(case: Case) -> float:
    elements = case.size + math.prod(case.outputs["output"].shape)
    return elements * _SECONDS_PER_ELEMENT + case.work * _SECONDS_PER_STEP


def _replayed(case: Case) -> Batch:
    """A network's configs are many, and are there to be fuzzed around."""
    return Batch([case], Origin.DRAWN if case.network else Origin.SAVED, rare=True)


class Searcher:
    def __init__(self, plan: Plan, runners: Sequence[Runner], results: Results, clock: Clock):
        self._plan, self._runners, self._results, self._clock = plan, runners, results, clock
        self._loop = Loop(runners, results, plan.max_ulp, clock, lambda own: self._tally.add(own))
        self._stream, self._menu = stream_for(plan, runners), _menu(plan)
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        self._tally, self._reported, self._going = Tally(), clock(), True
        self._steps = results.steps_done(plan.name)
        self._rechecked: set[Spot] = set()
        self._waiting = {runner: deque[tuple[Case, list[Runner]]]() for runner in runners}
        self._recheck_due = clock()
        for runner, triage in self._loop.triage.items():
            triage.before = partial(self._recheck_once, runner.backend.name)
        self._last_start = self._owed_due = math.inf
        if plan.deadline is not None:
            reserved = min(max(plan.deadline - clock(), 0) * _RESERVED_SHARE, _MOST_RESERVED)
            self._last_start = plan.deadline - reserved
            self._owed_due = clock() + (plan.deadline - clock()) * _OWED_AFTER
            for runner in runners:
                runner.deadline = plan.deadline

    def search(self) -> None:
        plan, kernels = self._plan, _kernels(self._plan, self._runners)
        for runner in self._runners:
            self._tally.asked |= owed(runner, self._stream, kernels)
        with suppress(OutOfTime):
            self._recheck(shipped=plan.deadline is None)
            saved = range(plan.index, len(plan.corpus), plan.stride)
            for position in saved[self._steps :]:
                self._replay(position)
            self._report()
            each = {r.backend.name: r.backend.aim_here(r.description) for r in self._runners}
            aims = {name: aim for name, aim in each.items() if aim}
            forms = {form for runner in self._accountable for form in runner.backend.call_forms}
            steps = turns(plan, self._stream, aims, kernels, forms)
            self._explore(itertools.islice(steps, self._steps - len(saved), None))
            self._reach_the_rest()
        self._report()

    def _report(self) -> None:
        self._going = self._results.progress(self._plan.name, self._steps, self._tally)
        self._tally, self._reported = Tally(), self._clock()

    def _seconds_left(self) -> float:
        """Raises `OutOfTime` if there are none."""
        if self._clock() > self._reported + _REPORT_SECONDS:
            self._report()
        if not self._going or (left := self._last_start - self._clock()) <= 0:
            raise OutOfTime
        return left

    def _recheck(self, shipped: bool, at: Spot = None) -> None:
        """No searcher goes on until these are settled, or it would find their faults anew."""
        while self._seconds_left():
            with self._surviving(None):
                if not self._loop.recheck_next(self._plan.name, shipped, at):
                    break
        while self._seconds_left() and self._results.unsettled(at):
            time.sleep(_WAIT_SECONDS)

    def _recheck_once(self, backend: str, op: str, output: str) -> bool:
        """The shipped list is long, so its entries wait until their output fails."""
        if first := (spot := (backend, op, output)) not in self._rechecked:
            self._rechecked.add(spot)
            with suppress(OutOfTime):
                self._recheck(True, spot)
        return first

    def _recheck_in_passing(self) -> None:
        """The other shipped entries get a share of the time."""
        while (start := self._clock()) > self._recheck_due:
            more = True
            with self._surviving(None):
                more = self._loop.recheck_next(self._plan.name)
            spent = self._clock() - start
            self._recheck_due += spent / _RECHECK_SHARE if more else math.inf

    def _replay(self, position: int) -> None:
        batch = _replayed(self._plan.corpus[position])
        runners = self._runners if batch.origin == Origin.SAVED else self._accountable
        # With time left, a case gives no results only if it is for no kernel of this run.
        if self._run(batch, runners) or self._has_time_for(batch.cases[0]):
            self._tally.replayed.add(position)
        self._steps += 1
        self._recheck_in_passing()

    def _explore(self, steps: Iterable[Iterable[Batch]]) -> None:
        # `--cases` promises that every backend runs every case.
        pacing = Pacing(self._runners, self._clock) if self._plan.cases is None else None
        for step in steps:
            for batch in step:
                checked = self._run(batch, pacing.due(batch) if pacing else self._runners)
                for own in checked.values():
                    batch.on_result(own.first.kind == Verdict.UNSUPPORTED)
                self._tally.explored += len(batch.cases) * bool(checked)
                if pacing:
                    self._charge(pacing, batch, checked)
                self._other_sizes(batch.cases[0], checked)
                self._follow_up(pacing)
            self._steps += 1
            self._recheck_in_passing()
            if self._clock() > self._owed_due:
                self._owed_due = math.inf
                self._reach_the_rest()

    def _unjudged(self, runner: Runner) -> list[tuple[str, str]]:
        self._report()
        return self._results.unjudged(runner.backend.name)

    def _reach_the_rest(self) -> None:
        """Draw for each part of the user's kernels that no case has judged, until one does."""
        for runner in self._runners:
            tried: set[tuple[str, str]] = set()
            # The first backward pass that runs may show that one of its gradients is missing.
            while left := [own for own in self._unjudged(runner) if own not in tried]:
                op, part = left[0]
                tried.add(left[0])
                kernels = _kernels(replace(self._plan, ops=[op]), [runner])
                for batch in batches_for(op, part, self._stream, kernels):
                    if (op, part) not in self._unjudged(runner):
                        break
                    for own in self._run(batch, [runner]).values():
                        batch.on_result(own.first.kind == Verdict.UNSUPPORTED)

    def _charge(self, pacing: Pacing, batch: Batch, checked: dict[Runner, Checked]) -> None:
        """Count each backend's time, and give those that have compiled the config more values."""
        case = batch.cases[0]
        compiled = [
            r for r, own in checked.items() if r.backend.compiles and own.outcomes[0].comparisons
        ]
        count = affordable(case, _COMPILED_VALUE_SETS, _COMPILED_WORK) - len(batch.cases)
        more = {}
        # A sparse program is compiled anew for each count of entries.
        if compiled and count > 0 and not (batch.rare or has_sparse(case)):
            rng = self._stream.random(self._plan.name, self._steps)
            more = self._run(Batch(self._stream.value_sets(case, rng, count + 1)[1:]), compiled)
        for runner, own in (*checked.items(), *more.items()):
            pacing.charge(runner, batch, own.seconds)

    def _other_sizes(self, case: Case, checked: dict[Runner, Checked]) -> None:
        """What was compiled for any shape must also be right for those that it has not seen."""
        dynamic = [
            r
            for r, own in checked.items()
            if r.backend.varies_shapes and own.outcomes[0].comparisons
        ]
        for extra in _OTHER_SIZES if dynamic and case.work < _LARGE else ():
            if other := edits.longer(case, extra):
                self._run(Batch([other]), dynamic)

    def _follow_up(self, pacing: Pacing | None) -> None:
        """The relatives of a compiler's findings wait until it is within its share."""
        for runner, triage in self._loop.triage.items():
            waiting = self._waiting[runner]
            while triage.news or waiting:
                if pacing and not pacing.has_time(runner, Origin.DERIVED):
                    break
                if not waiting:
                    waiting += self._relatives(triage.news.pop(), runner)
                    continue
                case, runners = waiting.popleft()
                checked = self._run(batch := Batch([case], Origin.DERIVED), runners)
                if pacing and runner in checked:
                    pacing.charge(runner, batch, checked[runner].seconds)

    def _relatives(self, finding: Finding, own: Runner) -> Iterator[tuple[Case, list[Runner]]]:
        """A fault is often in another backend too, or in the ops that share its code."""
        if finding.case.work > _LARGE or finding.case.after or finding.case.traced:
            return
        # The roundings are too many to compile, and the round of values meets them anyway.
        mild = finding.kind == Verdict.IMPRECISE and DTYPES[finding.case.dtype].narrow
        others = [r for r in self._accountable if not (mild and r.backend.compiles)]
        yield finding.case, [runner for runner in others if runner is not own]
        # Left to chance, a grave fault's other forms would be news on one night after another.
        grave = severity(finding) == HIGH
        distant = grave or (not own.backend.compiles and finding.kind != Verdict.IMPRECISE)
        for case in (
            *siblings(finding.case, distant),
            *(variations(finding.case) if grave else ()),
        ):
            if selects(self._menu, case.op, case.dtype):
                yield case, [own]

    def _has_time_for(self, case: Case) -> bool:
        return self._seconds_left() > _seconds(case)

    def _run(self, batch: Batch, runners: Sequence[Runner]) -> dict[Runner, Checked]:
        """Check as much of a batch as there is time for. Returns the last results."""
        first, checked = batch.cases[0], {}
        if first.traced:
            runners = [r for r in runners if batch.aimed_at in ("", r.backend.name)]
            runners = [r for r in runners if first.op in r.description.kernels]
        elif first.spec.graph and batch.origin != Origin.SAVED:
            runners = [runner for runner in runners if runner.backend.fuses]
        step = 1 if first.work > _LARGE else len(batch.cases)
        for start in range(0, len(batch.cases), step):
            if self._has_time_for(first):
                with self._surviving(batch.cases[start]):
                    part = replace(batch, cases=batch.cases[start : start + step])
                    checked = self._loop.check(part, runners)
        return checked

    @contextmanager
    def _surviving(self, case: Case | None) -> Iterator[None]:
        """A bug of ours on one case makes the run incomplete, but need not waste the rest of it."""
        try:
            yield
        except (OutOfTime, BackendMissing):
            raise
        except Exception as error:
            if type(error) is UsageError:  # A user's kernel does not fit its reference.
                raise
            self._results.failed(self._plan.name, case, traceback.format_exc())


def search(plan: Plan, results: Results, clock: Clock = time.monotonic) -> None:
    keep_freed_memory()
    with available(plan.backends, plan.limits) as runners:
        Searcher(plan, runners, results, clock).search()
