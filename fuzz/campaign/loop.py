"""The one loop: run a batch on each backend, count what came of it, and triage what failed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ulpfuzz.checking import Failure, Outcome, check_batch, failures
from ulpfuzz.findings.known import recheck
from ulpfuzz.findings.registry import Spot
from ulpfuzz.findings.triage import Triage
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.workers.runner import Clock, Runner

from .results import Results, described
from .tally import Tally


@dataclass(frozen=True)
class Checked:
    """What came of a batch on one backend."""

    outcomes: Sequence[Outcome]
    """The gravest of each case."""
    findings: Sequence[str]
    """The ids of those that its failures count towards."""
    seconds: float

    @property
    def first(self) -> Failure:
        """The gravest output of the first case, whether or not it fails."""
        return Failure(self.outcomes[0], self.outcomes[0].output)


class Loop:
    def __init__(
        self,
        runners: Sequence[Runner],
        results: Results,
        max_ulp: float | None,
        clock: Clock = time.monotonic,
        on_tally: Callable[[Tally], None] | None = None,
    ) -> None:
        """`on_tally` takes the counts of each batch, in place of the results."""
        self.runners, self._results, self._max_ulp = runners, results, max_ulp
        self._clock, self._on_tally = clock, on_tally or results.tally.add
        self.triage = {runner: Triage(runner, results, max_ulp, runners) for runner in runners}
        for runner in runners:
            runner.clock = clock
        results.introduce({runner.backend.name: described(runner) for runner in runners})

    def recheck_next(self, searcher: str = "", shipped: bool = True, at: Spot = None) -> bool:
        """Replay the case of one entry of the known list. False if none is left to take."""
        by_name = {runner.backend.name.lower(): runner for runner in self.runners}
        if entry := self._results.next_entry(list(by_name), searcher, shipped, at):
            runner = by_name[entry.backend.lower()]
            self._results.settle(entry.id, recheck(entry, runner, self.runners, self._max_ulp))
        return entry is not None

    def recheck_known(self) -> None:
        while self.recheck_next():
            pass

    def check(self, batch: Batch, runners: Sequence[Runner] | None = None) -> dict[Runner, Checked]:
        """Raises `OutOfTime`, but only after every failure that it has seen is on record."""
        judges, tally = [Judge(case, self._max_ulp) for case in batch.cases], Tally()
        if batch.origin != Origin.OWED:
            tally.count_case(batch.cases[0], len(batch.cases))
        try:
            return {
                runner: self._check_on(runner, batch, judges, tally)
                for runner in (self.runners if runners is None else runners)
            }
        finally:
            if batch.origin != Origin.DERIVED:
                self._on_tally(tally)

    def _check_on(
        self, runner: Runner, batch: Batch, judges: Sequence[Judge], tally: Tally
    ) -> Checked:
        start, triage, ids = self._clock(), self.triage[runner], []
        if batch.origin == Origin.GIVEN:
            outcomes = []
            for judge in judges:
                outcome, own = triage.replay(judge)
                outcomes.append(outcome)
                ids += own
        else:
            with triage.watching(batch.cases[0].op):
                outcomes = check_batch(runner, judges)
            for failure in _distinct_failures(outcomes) if runner.backend.accountable else ():
                ids += filter(None, [triage.take(failure, saved=batch.origin == Origin.SAVED)])
        for outcome in outcomes:
            if batch.origin != Origin.OWED or outcome.verdict != Verdict.UNSUPPORTED:
                tally.count_outcome(runner.backend.name, outcome)
        return Checked(outcomes, ids, self._clock() - start)


def _distinct_failures(outcomes: Sequence[Outcome]) -> list[Failure]:
    """One config that fails alike on several sets of values is one hit."""
    distinct: dict[object, Failure] = {}
    for outcome in outcomes:
        for failure in failures(outcome):
            distinct.setdefault((failure.output, failure.kind, failure.glaring), failure)
    return list(distinct.values())
