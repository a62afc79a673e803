"""Running cases and judging them. What fails is only sorted by its signature, and passed on."""

import itertools
import math
import traceback
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import has_sparse
from ulpfuzz.checking import Failure, Outcome, check_batch, failures
from ulpfuzz.findings.confirming import HANG_PATIENCE
from ulpfuzz.findings.evidence import as_it_stands
from ulpfuzz.findings.identity import Signature, signature
from ulpfuzz.generation import rounds
from ulpfuzz.generation.aimed import Aimed
from ulpfuzz.generation.batch import Batch, Origin, Source
from ulpfuzz.generation.calls import Calls
from ulpfuzz.generation.drawn import Drawn, affordable
from ulpfuzz.generation.kernels import KernelDraws, Kernels
from ulpfuzz.generation.stream import Stream
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.history import Past
from ulpfuzz.workers.runner import BackendMissing, Clock, OutOfTime, Runner

from .jobs import Broke, Explore, Explored, Owed, Related, Reply, Saved, Sighting, Task, Turn
from .owed import batches_for, owed
from .plan import Plan
from .results import Hits
from .tally import Tally

_LARGE = 1 << 17
"""Past this much work, the sets of values of a config run one by one."""
_SECONDS_PER_ELEMENT, _SECONDS_PER_STEP = 3e-6, 1e-7
"""What a large case may cost, reference included. It is not started without that much time left."""
_COMPILED_VALUE_SETS, _COMPILED_WORK = 64, 1 << 16
_OTHER_SIZES = (1, 5, 16)
_PASTS = 64
"""Each keeps the arrays of a worker's recent calls alive."""

Send = Callable[[Reply], None]


@contextmanager
def surviving(send: Send, case: Case | None) -> Iterator[None]:
    """A bug of ours on one case makes the run incomplete, but need not waste the rest of it."""
    try:
        yield
    except (OutOfTime, BackendMissing, ConnectionError):
        raise
    except Exception as error:
        if type(error) is UsageError:  # A user's kernel does not fit its reference.
            raise
        send(Broke(case, traceback.format_exc()))


def distinct_failures(outcomes: Sequence[Outcome]) -> list[Failure]:
    """One config that fails alike on several sets of values is one hit."""
    distinct: dict[object, Failure] = {}
    for outcome in outcomes:
        for failure in failures(outcome):
            distinct.setdefault((failure.output, failure.kind, failure.glaring), failure)
    return list(distinct.values())


def _stream(plan: Plan, runners: Sequence[Runner]) -> Stream:
    """It draws only ops that some backend may run."""
    judged = [runner for runner in runners if runner.backend.accountable]
    runnable = {op for runner in judged for op in runner.backend.ops(runner.description)}
    ops = [op for op in plan.menu if op in runnable]
    if not ops and any(runner.description.kernels for runner in runners):
        return Stream(plan.seed, None, None, empty=True)
    # A kernel file that was written for six dtypes is given no others unless it is asked.
    built_in = all(runner.backend.name in BUILT_IN for runner in runners)
    return Stream(
        plan.seed, ops or plan.ops, plan.dtypes, bytes_unasked=built_in, first_seed=plan.first_seed
    )


def _kernels(plan: Plan, runners: Sequence[Runner]) -> Kernels:
    draws = [
        (runner.backend.name, KernelDraws(reference, plan.dtypes))
        for runner in runners
        for name, reference in runner.references.items()
        if not plan.ops or name in plan.ops
    ]
    return Kernels(plan.seed, draws)


class Explorer:
    def __init__(self, plan: Plan, runners: Sequence[Runner], send: Send, clock: Clock) -> None:
        self._plan, self._runners, self._send, self._clock = plan, runners, send, clock
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        stream = self._stream = _stream(plan, runners)
        aims = {r.backend.name: r.backend.aim_here(r.description) for r in runners}
        forms = {form for runner in self._accountable for form in runner.backend.call_forms}
        self._drawn = Drawn(stream, [case for case in plan.corpus if not case.traced])
        self._kernels = _kernels(plan, runners)
        self.sources: Mapping[str, Source] = {
            "drawn": self._drawn,
            "calls": Calls(stream, forms),
            "aimed": Aimed(stream, {name: aim for name, aim in aims.items() if aim}),
            "kernels": self._kernels,
            "long": rounds.LongRound(stream),
            "production": rounds.ProductionRound(stream),
            "values": rounds.ValueRound(stream),
            "storage": rounds.StorageRound(stream),
            "layouts": rounds.LayoutRound(stream),
        }
        self.pasts: OrderedDict[Case, Past] = OrderedDict()
        """What the worker had run before each of the latest exemplars."""
        self._seen: dict[Signature, tuple[Hits, int]] = {}
        """With the size of the smallest exemplar."""
        self._job, self._tally, self._slow = Explore(()), Tally(), Counter[str]()

    def owed(self) -> Tally:
        parts = (owed(runner, self._stream, self._kernels) for runner in self._runners)
        return Tally(asked=set().union(*parts))

    def explore(self, job: Explore) -> None:
        """Raises `OutOfTime`, but only after all that it has seen is sent."""
        for task in job.tasks:
            self._job, self._tally, self._slow, start = job, Tally(), Counter(), self._clock()
            try:
                self._perform(task)
            except OutOfTime:
                self._send(Explored(self._tally, self._clock() - start, self._slow))
                raise
            self._send(Explored(self._tally, self._clock() - start, self._slow))
            left = {name: own - self._slow[name] for name, own in job.allowance.items()}
            job = replace(job, allowance=left)

    def _named(self, names: Sequence[str]) -> list[Runner]:
        return [runner for runner in self._runners if runner.backend.name in names]

    def _perform(self, task: Task) -> None:
        match task:
            case Turn():
                for batch in self._batches(task):
                    self._take_turn(batch, task)
            case Saved(position):
                case = self._plan.corpus[position]
                # A network's configs are many, and are there to be fuzzed around.
                batch = Batch([case], Origin.NEAR if case.network else Origin.SAVED)
                runners = self._accountable if case.network else self._runners
                # With time left, a case gives no results only if it is for no kernel of this run.
                if self._run(batch, runners) or self._has_time_for(case):
                    self._tally.replayed.add(position)
            case Related(case, backends):
                self._run(Batch([case], Origin.DERIVED), self._named(backends))
            case Owed(backend, op, part):
                runners = self._named([backend])
                kernels = _kernels(replace(self._plan, ops=[op]), runners)
                for batch in batches_for(op, part, self._stream, kernels):
                    if (backend, op, part) in self._tally.judged:
                        break
                    self._run(batch, runners)

    def _batches(self, turn: Turn) -> Iterator[Batch]:
        own, left = self.sources[turn.source].batches(turn.number), turn.cases
        for batch in itertools.chain(own, self._drawn.endless(f"fill {turn.source}", turn.number)):
            yield replace(batch, cases=batch.cases[:left])
            if (left := left - len(batch.cases)) <= 0:
                return

    def _due(self, batch: Batch) -> list[Runner]:
        """`--cases` promises that every backend runs every case."""
        if self._plan.cases:
            return list(self._runners)
        if batch.aimed_at:
            return self._named([batch.aimed_at])
        if batch.rare:
            return self._accountable
        allowed, names = self._job.allowance, (runner.backend.name for runner in self._runners)
        return self._named([n for n in names if self._slow[n] < allowed.get(n, math.inf)])

    def _take_turn(self, batch: Batch, turn: Turn) -> None:
        case, paced = batch.cases[0], not (self._plan.cases or batch.rare)
        random = turn.source in ("drawn", "kernels") and batch.origin == Origin.DRAWN
        checked = self._run(batch, self._due(batch), paced, random)
        self._tally.explored += len(batch.cases) * bool(checked)
        ran = [runner for runner, outcomes in checked.items() if outcomes[0].comparisons]
        compiled = [runner for runner in ran if runner.backend.compiles]
        count = affordable(case, _COMPILED_VALUE_SETS, _COMPILED_WORK) - len(batch.cases)
        # More values cost a compiler nothing, but it compiles anew for each count of entries.
        if compiled and paced and count > 0 and not has_sparse(case):
            rng = self._stream.random(f"more {turn.source}", turn.number)
            self._run(Batch(self._stream.value_sets(case, rng, count + 1)[1:]), compiled, paced)
        # What was compiled for any shape must also be right for those that it has not seen.
        dynamic = [runner for runner in ran if runner.backend.varies_shapes]
        for extra in _OTHER_SIZES if dynamic and case.work < _LARGE else ():
            if other := edits.longer(case, extra):
                self._run(Batch([other]), dynamic, paced)

    def _has_time_for(self, case: Case) -> bool:
        """Raises `OutOfTime` if there is none left at all."""
        if (left := self._runners[0].deadline - self._clock()) <= 0:
            raise OutOfTime
        elements = case.size + math.prod(case.outputs["output"].shape)
        return left > elements * _SECONDS_PER_ELEMENT + case.work * _SECONDS_PER_STEP

    def _run(
        self, batch: Batch, runners: Sequence[Runner], paced: bool = False, random: bool = False
    ) -> dict[Runner, list[Outcome]]:
        """Check as much of a batch as there is time for. Returns the last outcomes."""
        first, checked = batch.cases[0], {}
        if first.traced:
            runners = [r for r in runners if batch.aimed_at in ("", r.backend.name)]
            runners = [r for r in runners if first.op in r.description.kernels]
        elif first.spec.graph and batch.origin not in (Origin.SAVED, Origin.DERIVED):
            runners = [runner for runner in runners if runner.backend.fuses]
        step = 1 if first.work > _LARGE else len(batch.cases)
        for start in range(0, len(batch.cases), step):
            if not self._has_time_for(first):
                continue
            cases = batch.cases[start : start + step]
            if batch.origin not in (Origin.OWED, Origin.DERIVED):
                self._tally.count_case(first, len(cases))
            with surviving(self._send, cases[0]):
                judges = [Judge(case, self._plan.max_ulp) for case in cases]
                for runner in runners:
                    before = self._clock()
                    checked[runner] = self._check(runner, judges, batch.origin, random)
                    if paced and runner.backend.name in self._job.allowance:
                        self._slow[runner.backend.name] += self._clock() - before  # type: ignore[assignment]
        for outcomes in checked.values():
            batch.on_result(outcomes[0].verdict == Verdict.UNSUPPORTED)
        return checked

    def _check(
        self, runner: Runner, judges: Sequence[Judge], origin: Origin, random: bool
    ) -> list[Outcome]:
        name, case = runner.backend.name, judges[0].case
        runner.patience = HANG_PATIENCE if (name, case.op) in self._job.hanging else 1
        try:
            outcomes = check_batch(runner, judges)
        finally:
            runner.patience = 1
        for outcome in outcomes if origin != Origin.DERIVED else ():
            if origin != Origin.OWED or outcome.verdict != Verdict.UNSUPPORTED:
                self._tally.count_outcome(name, outcome)
        if random and outcomes[0].verdict != Verdict.UNSUPPORTED:
            self._tally.cells[case.op, name, case.dtype].counts["drawn"] += 1
        for failure in distinct_failures(outcomes) if runner.backend.accountable else ():
            self.sight(runner, failure, origin == Origin.SAVED, random)
        return outcomes

    def sight(
        self, runner: Runner, failure: Failure, saved: bool = False, random: bool = False
    ) -> None:
        """Send a failure. It is an exemplar if it is an early one, or sets a record."""
        own, hits = signature(runner.backend.name, failure, runner.traits), Hits.of(failure, random)
        before, smallest = self._seen.get(own, (Hits(), failure.case.size))
        count, exemplar = before.count + 1, None
        wider = (
            hits.most_failing > 2 * before.most_failing or hits.most_share > 2 * before.most_share
        )
        if (
            saved
            or wider
            or count < 4
            or count.bit_count() == 1
            or failure.case.size < smallest / 2
        ):
            smallest = min(smallest, failure.case.size)
            exemplar = replace(as_it_stands(runner, failure), saved=saved)
            if failure.kind.rank <= Verdict.ERROR.rank:
                self.pasts[exemplar.case] = failure.outcome.execution.past
            while len(self.pasts) > _PASTS:
                self.pasts.popitem(last=False)
        self._seen[own] = before + hits, smallest
        self._send(Sighting(own, hits, exemplar))
