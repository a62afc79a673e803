"""Running cases and judging them. What fails is only sorted by its signature, and passed on."""

import math
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ulpfuzz.checking import Failure, Outcome, check_batch, failures, outcomes_of
from ulpfuzz.findings.confirming import HANG_PATIENCE
from ulpfuzz.findings.evidence import as_it_stands, repro_writer
from ulpfuzz.findings.identity import Signature, signature
from ulpfuzz.findings.inheriting import failing_base
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import CHAIN
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.history import Pasts
from ulpfuzz.workers.keeper import BackendMissing, Clock, OutOfTime
from ulpfuzz.workers.runner import Runner

from .appetite import Appetite
from .jobs import (
    Broke,
    Reply,
    Sighting,
)
from .results import Hits
from .tally import Tally

LARGE = 1 << 17
"""Past this much work, the sets of values of a config run one by one."""
_SMALL = 1 << 16
"""Past this much, the reference had better run while the worker does."""
_SECONDS_PER_ELEMENT, _SECONDS_PER_STEP = 3e-6, 1e-7
"""What a large case may cost, reference included. It is not started without that much time left."""

Send = Callable[[Reply], None]
Checked = dict[Runner, list[Outcome]]
_Ahead = dict[Runner, list[list[Execution]]]


class Order(NamedTuple):
    batch: Batch
    runners: Sequence[Runner]
    random: bool = False
    """Whether its config was drawn at random, and so says how common a failure is."""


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


def takes(runner: Runner, batch: Batch) -> bool:
    """A drawn graph or program is worth the time only of a backend that fuses its steps."""
    case, backend = batch.cases[0], runner.backend
    if case.snippet:
        drawn = "+" in case.op and batch.origin == Origin.DRAWN
        return backend.takes_snippets(CHAIN if drawn else case.op)
    if case.of_kernel:
        return batch.aimed_at in ("", backend.name) and case.op in runner.description.kernels
    return backend.fuses or not case.spec.graph or batch.origin in (Origin.SAVED, Origin.DERIVED)


class Trier:
    def __init__(
        self, runners: Sequence[Runner], max_ulp: float | None, send: Send, clock: Clock
    ) -> None:
        self._runners, self._max_ulp, self._send, self._clock = runners, max_ulp, send, clock
        self.appetite, self.pasts, self.tally = Appetite(), Pasts(), Tally()
        self.hanging: Collection[tuple[str, str]] = ()
        """Each backend and op that is known to hang."""
        self._seen: dict[Signature, tuple[Hits, int]] = {}
        """With the size of the smallest exemplar."""

    def has_time_for(self, case: Case) -> bool:
        """Raises `OutOfTime` if there is none left at all."""
        if (left := self._runners[0].deadline - self._clock()) <= 0:
            raise OutOfTime
        elements = case.size + math.prod(case.outputs["output"].shape)
        return left > elements * _SECONDS_PER_ELEMENT + case.work * _SECONDS_PER_STEP

    def run(self, *orders: Order) -> list[Checked]:
        """Check as much of each as there is time for, and return its last outcomes.

        Small ones reach a worker together, which keeps each process's code in the cache.
        """
        ahead: list[_Ahead] = [{} for _ in orders]
        for runner in self._runners if len(orders) > 1 else ():
            own = [n for n, order in enumerate(orders) if self._may_go_ahead(runner, order)]
            with surviving(self._send, None):
                found = runner.execute_batches([orders[n].batch.cases for n in own])
                for position, executions in zip(own, found, strict=True):
                    ahead[position][runner] = executions
        return list(map(self._checked, orders, ahead))

    def _may_go_ahead(self, runner: Runner, order: Order) -> bool:
        case = order.batch.cases[0]
        plain = case.work <= _SMALL and not (case.traced or case.after or self._hangs(runner, case))
        return plain and runner in order.runners and takes(runner, order.batch)

    def _hangs(self, runner: Runner, case: Case) -> bool:
        return (runner.backend.name, case.op) in self.hanging

    def _checked(self, order: Order, ahead: _Ahead) -> Checked:
        batch, checked = order.batch, Checked()
        first, runners = batch.cases[0], [own for own in order.runners if takes(own, batch)]
        step = 1 if first.work > LARGE else len(batch.cases)
        for start in range(0, len(batch.cases), step):
            if not (ahead or self.has_time_for(first)):
                continue
            cases = batch.cases[start : start + step]
            if batch.origin not in (Origin.OWED, Origin.DERIVED):
                self.tally.count_case(first, len(cases))
            with surviving(self._send, cases[0]):
                begun = batch.judges if self._max_ulp is None else ()
                judges = begun[start : start + len(cases)] or Judge.of_batch(cases, self._max_ulp)
                for runner in runners:
                    checked[runner] = (
                        outcomes_of(runner, judges, ahead[runner])
                        if runner in ahead
                        else self.check(runner, judges)
                    )
                    self.count(runner, checked[runner], batch.origin, order.random)
        for outcomes in checked.values():
            batch.on_result(outcomes[0].verdict == Verdict.UNSUPPORTED)
        return checked

    def check(self, runner: Runner, judges: Sequence[Judge]) -> list[Outcome]:
        runner.patience = HANG_PATIENCE if self._hangs(runner, judges[0].case) else 1
        try:
            return check_batch(runner, judges)
        finally:
            runner.patience = 1

    def count(
        self, runner: Runner, outcomes: Sequence[Outcome], origin: Origin, random: bool
    ) -> None:
        name, case = runner.backend.name, outcomes[0].case
        taken = [own for own in outcomes if own.verdict != Verdict.UNSUPPORTED]
        self.appetite.note(runner, case, bool(taken))
        if origin != Origin.DERIVED:
            self.tally.count_outcomes(name, taken if origin == Origin.OWED else outcomes)
        if random and (first := outcomes[0]).verdict != Verdict.UNSUPPORTED:
            self.tally.cells[case.op, name, case.named_dtype].drawn[
                first.of(first.output).judged
            ] += 1
        for failure in distinct_failures(outcomes) if runner.backend.accountable else ():
            self.sight(runner, failure, origin == Origin.SAVED)

    def has_seen(self, runner: Runner, failure: Failure) -> bool:
        return self._signature(runner, failure) in self._seen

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
