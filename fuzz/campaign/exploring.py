"""Running cases and judging them. What fails is only sorted by its signature, and passed on."""

import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ulpfuzz.backends.base import has_sparse
from ulpfuzz.checking import Failure, Outcome, check_batch, failures
from ulpfuzz.findings.confirming import HANG_PATIENCE
from ulpfuzz.findings.evidence import as_it_stands, repro_writer
from ulpfuzz.findings.identity import Signature, signature
from ulpfuzz.findings.inheriting import failing_base
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.generation.drawn import affordable
from ulpfuzz.generation.echoes import echoes
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.history import Pasts
from ulpfuzz.workers.keeper import BackendMissing, Clock, OutOfTime
from ulpfuzz.workers.runner import Runner

from .appetite import Appetite
from .jobs import (
    Broke,
    Explore,
    Explored,
    Lane,
    Owed,
    Related,
    Reply,
    Saved,
    Sighting,
    Task,
    Turn,
    Warned,
)
from .owed import batches_for, owed
from .packs import Member, Packs
from .plan import Plan
from .results import Hits
from .sources import kernels_of, sources_by_lane
from .tally import Tally

_LARGE = 1 << 17
"""Past this much work, the sets of values of a config run one by one."""
_SECONDS_PER_ELEMENT, _SECONDS_PER_STEP = 3e-6, 1e-7
"""What a large case may cost, reference included. It is not started without that much time left."""
_TURN_SECONDS = 0.2
_COMPILED_VALUE_SETS, _PACKED_VALUE_SETS, _COMPILED_WORK = 64, 16, 1 << 16
_OTHER_SIZES = (1, 5, 16)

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


def _takes(runner: Runner, batch: Batch) -> bool:
    """A drawn graph or program is worth the time only of a backend that fuses its steps."""
    case, backend = batch.cases[0], runner.backend
    if case.snippet:
        drawn = "+" in case.op and batch.origin == Origin.DRAWN
        return backend.takes_snippets(CHAIN if drawn else case.op)
    if case.of_kernel:
        return batch.aimed_at in ("", backend.name) and case.op in runner.description.kernels
    return backend.fuses or not case.spec.graph or batch.origin in (Origin.SAVED, Origin.DERIVED)


class Explorer:
    def __init__(self, plan: Plan, runners: Sequence[Runner], send: Send, clock: Clock) -> None:
        self._plan, self._runners, self._send, self._clock = plan, runners, send, clock
        self._accountable = [r for r in runners if r.backend.accountable] or list(runners)
        self._lanes = sources_by_lane(plan, runners, lambda text: send(Warned(text)))
        self._sources = {runner: own for own in self._lanes.values() for runner in own.runners}
        self._packs = {runner: Packs(runner) for runner in runners}
        self._appetite = Appetite()
        self.pasts = Pasts()
        self._seen: dict[Signature, tuple[Hits, int]] = {}
        """With the size of the smallest exemplar."""
        self._job, self._tally = Explore(()), Tally()

    @property
    def cells(self) -> dict[Lane, dict[str, int]]:
        return {
            lane: {name: len(source.cells) for name, source in sources.by_name.items()}
            for lane, sources in self._lanes.items()
        }

    def owed(self) -> Tally:
        parts = (owed(runner, own.stream, own.kernels) for runner, own in self._sources.items())
        return Tally(asked=set().union(*parts))

    def explore(self, job: Explore) -> None:
        """Raises `OutOfTime`, but only after all that it has seen is sent."""
        for task in job.tasks:
            self._job, self._tally, start = job, Tally(), self._clock()
            try:
                self._perform(task)
            except OutOfTime:
                self._send(Explored(self._tally, self._clock() - start))
                raise
            self._send(Explored(self._tally, self._clock() - start))

    def _named(self, names: Sequence[str]) -> list[Runner]:
        return [runner for runner in self._runners if runner.backend.name in names]

    def _perform(self, task: Task) -> None:
        match task:
            case Turn():
                end = self._clock() + _TURN_SECONDS
                for batch in self._lanes[task.lane].batches(task):
                    self._take_turn(batch, task)
                    if task.cases is None and self._clock() >= end:
                        break
            case Saved(position):
                case = self._plan.corpus[position]
                # A network's configs are many, and are there to be fuzzed around.
                batch = Batch([case], Origin.NEAR if case.network else Origin.SAVED)
                runners = self._accountable if case.network else self._runners
                # With time left, a case gives no results only if it is for no kernel of this run.
                if self._run(batch, runners) or self._has_time_for(case):
                    self._tally.replayed.add(position)
            case Related(case, backends) if case.size <= self._plan.largest or task.signature:
                self._run(Batch([case], Origin.DERIVED), self._named(backends))
            case Owed(backend, op, part):
                runners = self._named([backend])
                kernels = kernels_of(replace(self._plan, ops=[op]), runners)
                sources = self._sources[runners[0]]
                for batch in sources.small(batches_for(op, part, sources.stream, kernels)):
                    if (backend, op, part) in self._tally.judged:
                        break
                    self._run(batch, runners)

    def _due(self, batch: Batch, lane: Lane) -> list[Runner]:
        runners = self._named(lane.backends)
        if self._plan.cases:
            return runners
        if batch.aimed_at:
            return self._named([batch.aimed_at])
        return [runner for runner in runners if self._appetite.may_take(runner, batch.cases[0])]

    def _take_turn(self, batch: Batch, turn: Turn) -> None:
        case, due = batch.cases[0], self._due(batch, turn.lane)
        if not any(_takes(r, batch) for r in due) and (case.snippet or not self._plan.cases):
            return
        random = turn.source in ("drawn", "kernels") and batch.origin == Origin.DRAWN
        if not self._plan.cases and self._packs[due[0]].takes(case):
            cases = [*batch.cases, *self._more(batch, turn, _PACKED_VALUE_SETS)]
            self._pack(due[0], Member(cases, random))
            return
        checked = self._run(batch, due, random)
        self._tally.explored += len(batch.cases) * bool(checked)
        ran = [runner for runner, outcomes in checked.items() if outcomes[0].comparisons]
        compiled = [runner for runner in ran if runner.backend.compiles and not self._plan.cases]
        if compiled and (more := self._more(batch, turn, _COMPILED_VALUE_SETS)):
            self._run(Batch(more), compiled)
        # What was compiled for any shape must also be right for those that it has not seen.
        dynamic = [runner for runner in ran if runner.backend.varies_shapes]
        for extra in _OTHER_SIZES if dynamic and case.work < _LARGE else ():
            if (other := edits.longer(case, extra)) and other.size <= self._plan.largest:
                self._run(Batch([other]), dynamic)
        if not self._plan.cases and case.work <= _LARGE:
            self._run_echoes({runner: checked[runner] for runner in ran}, turn)

    def _run_echoes(self, ran: Mapping[Runner, Sequence[Outcome]], turn: Turn) -> None:
        """For a compiler, an echo would cost what any other config does."""
        eager = (r for r in ran if r.backend.accountable and not r.backend.compiles)
        if not (runners := [runner for runner in eager if runner.takes_strides]):
            return
        config = ran[runners[0]][0].case.config
        rng = self._lanes[turn.lane].stream.random(f"echoes {config}", turn.number)

        def taking(case: Case) -> list[Runner]:
            return [runner for runner in runners if not case.written or runner.offers(case)]

        for batch in echoes([ran[runner] for runner in runners], lambda c: bool(taking(c)), rng):
            checked = self._run(batch, taking(case := batch.cases[0]))
            self._tally.explored += len(batch.cases) * bool(checked)
            # A kernel that refuses one unusual layout mostly refuses them all.
            if not case.written:
                runners = [runner for runner, own in checked.items() if own[0].comparisons]
            if not runners:
                return

    def _more(self, batch: Batch, turn: Turn, most: int) -> list[Case]:
        """More values cost a compiler nothing, but it compiles anew for each count of entries."""
        case, stream = batch.cases[0], self._lanes[turn.lane].stream
        count = affordable(case, most, _COMPILED_WORK) - len(batch.cases)
        if count <= 0 or has_sparse(case) or case.traced:
            return []
        rng = stream.random(f"more {turn.source} {case.config}", turn.number)
        return [stream.revalued(case, rng) for _ in range(count)]

    def _pack(self, runner: Runner, added: Member) -> None:
        """A failure counts only if it recurs alone, unless one like it has."""
        with surviving(self._send, None):
            for member, judges, outcomes in self._packs[runner].add(added, self._plan.max_ulp):
                self._tally.count_case(judges[0].case, len(judges))
                self._tally.explored += len(judges)
                failed = distinct_failures(outcomes or ())
                new = any(self._signature(runner, own) not in self._seen for own in failed)
                if outcomes is None or new:
                    outcomes = self._check(runner, judges)
                self._count(runner, outcomes, Origin.DRAWN, member.random)

    def _has_time_for(self, case: Case) -> bool:
        """Raises `OutOfTime` if there is none left at all."""
        if (left := self._runners[0].deadline - self._clock()) <= 0:
            raise OutOfTime
        elements = case.size + math.prod(case.outputs["output"].shape)
        return left > elements * _SECONDS_PER_ELEMENT + case.work * _SECONDS_PER_STEP

    def _run(
        self, batch: Batch, runners: Sequence[Runner], random: bool = False
    ) -> dict[Runner, list[Outcome]]:
        """Check as much of a batch as there is time for. Returns the last outcomes."""
        first, checked = batch.cases[0], {}
        runners = [runner for runner in runners if _takes(runner, batch)]
        step = 1 if first.work > _LARGE else len(batch.cases)
        for start in range(0, len(batch.cases), step):
            if not self._has_time_for(first):
                continue
            cases = batch.cases[start : start + step]
            if batch.origin not in (Origin.OWED, Origin.DERIVED):
                self._tally.count_case(first, len(cases))
            with surviving(self._send, cases[0]):
                begun = batch.judges if self._plan.max_ulp is None else ()
                judges = begun[start : start + len(cases)] or Judge.of_batch(
                    cases, self._plan.max_ulp
                )
                for runner in runners:
                    checked[runner] = self._check(runner, judges)
                    self._count(runner, checked[runner], batch.origin, random)
        for outcomes in checked.values():
            batch.on_result(outcomes[0].verdict == Verdict.UNSUPPORTED)
        return checked

    def _check(self, runner: Runner, judges: Sequence[Judge]) -> list[Outcome]:
        hangs = (runner.backend.name, judges[0].case.op) in self._job.hanging
        runner.patience = HANG_PATIENCE if hangs else 1
        try:
            return check_batch(runner, judges)
        finally:
            runner.patience = 1

    def _count(
        self, runner: Runner, outcomes: Sequence[Outcome], origin: Origin, random: bool
    ) -> None:
        name, case = runner.backend.name, outcomes[0].case
        taken = [own for own in outcomes if own.verdict != Verdict.UNSUPPORTED]
        self._appetite.note(runner, case, bool(taken))
        if origin != Origin.DERIVED:
            self._tally.count_outcomes(name, taken if origin == Origin.OWED else outcomes)
        if random and (first := outcomes[0]).verdict != Verdict.UNSUPPORTED:
            self._tally.cells[case.op, name, case.named_dtype].drawn[
                first.of(first.output).judged
            ] += 1
        for failure in distinct_failures(outcomes) if runner.backend.accountable else ():
            self.sight(runner, failure, origin == Origin.SAVED)

    def _signature(self, runner: Runner, failure: Failure) -> Signature:
        return signature(runner.backend.name, failure, runner.traits, failing_base(runner, failure))

    def sight(self, runner: Runner, failure: Failure, saved: bool = False) -> None:
        """Send a failure. It is an exemplar if it is an early one, or sets a record."""
        own, hits = self._signature(runner, failure), Hits.of(failure)
        before, smallest = self._seen.get(own, (Hits(), failure.case.size))
        count, sighting = before.count + 1, Sighting(own, hits)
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
            exemplar = replace(as_it_stands(runner, failure, own.base), saved=saved)
            sighting = Sighting(own, hits, exemplar, repro_writer(runner, failure))
            if failure.kind.rank <= Verdict.ERROR.rank:
                self.pasts.keep(exemplar.case, failure.outcome.execution.past)
        self._seen[own] = before + hits, smallest
        self._send(sighting)
