"""Checking given cases in the command's own process, where each failure is examined at once."""

from collections.abc import Sequence
from dataclasses import replace

from ulpfuzz.checking import Failure, Outcome, check, failures, gravest, gravest_of
from ulpfuzz.findings.confirming import confirm
from ulpfuzz.findings.evidence import TOO_LARGE_TO_FLIP, as_it_stands, repro_writer
from ulpfuzz.findings.examining import examine, reported
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.identity import Signature, signature
from ulpfuzz.findings.inheriting import failing_base
from ulpfuzz.findings.rechecking import recheck
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import Runner

from .results import Hits, Present, Results


class Direct:
    def __init__(self, runners: Sequence[Runner], results: Results, max_ulp: float | None) -> None:
        self._runners, self._results, self._max_ulp = runners, results, max_ulp
        self._rows: dict[Signature, str] = {}
        results.introduce({runner.backend.name: Present.of(runner) for runner in runners})

    def recheck(self) -> None:
        """Replay the cases of the entries that the results expect."""
        runners = {runner.backend.name.lower(): runner for runner in self._runners}
        for entry in list(self._results.unchecked.values()):
            if runner := runners.get(entry.backend.lower()):
                del self._results.unchecked[entry.id]
                self._results.settle(entry, recheck(entry, runner, self._runners, self._max_ulp))

    def check(self, case: Case, seconds: float | None = 0) -> dict[Runner, Failure]:
        """The gravest output on each backend, whether or not it fails.

        `seconds` are for shrinking each failure. None leaves that to its severity.
        """
        judge, found = Judge(case, self._max_ulp), {}
        self._results.tally.count_case(case)
        for runner in self._runners:
            found[runner] = gravest_of([self.check_on(runner, judge, seconds)])
            self._results.tally.count_outcome(runner.backend.name, found[runner].outcome)
        return found

    def check_on(self, runner: Runner, judge: Judge, seconds: float | None = 0) -> Outcome:
        """The gravest outcome, with the verdicts that examining has given it."""
        large = judge.case.size >= TOO_LARGE_TO_FLIP
        if large:
            runner.refresh()  # So that its one run needs no confirming.
        first = gravest_of(check(runner, judge))
        if not (first.kind.reported and runner.backend.accountable):
            return first.outcome
        if (fresh := first if large else confirm(runner, first, self._max_ulp)) is None:
            self._results.unconfirmed(runner.backend.name, first.case, first.kind)
            return gravest(check(runner, judge))
        outcome = fresh.outcome
        for failure in failures(outcome):
            finding = self.examined(runner, failure, seconds, confirmed=True)[1]
            if finding and finding.comparison.regraded and finding.case == failure.case:
                comparisons = {**outcome.comparisons, failure.output: finding.comparison}
                outcome = replace(outcome, comparisons=comparisons)
        return outcome

    def take(self, runner: Runner, failure: Failure, seconds: float | None = None) -> str | None:
        """The id of its finding. Of failures with one signature, only the first is examined."""
        own = signature(runner.backend.name, failure, runner.traits, failing_base(runner, failure))
        if id := self._rows.get(own):
            self._results.count(id, Hits.of(failure))
        elif id := self.examined(runner, failure, seconds)[0]:
            self._rows[own] = id
        return id

    def examined(
        self, runner: Runner, failure: Failure, seconds: float | None, confirmed: bool = False
    ) -> tuple[str | None, Finding | None]:
        """Its id and its finding, which are None if it does not recur."""
        results, name = self._results, runner.backend.name
        prior = results.prior(name, failure.case.op)
        try:
            found = examine(runner, failure, prior, self._max_ulp, seconds, confirmed)
            finding = reported(found, prior, self._runners) if found else None
        except (OutOfTime, KeyboardInterrupt):
            seen = replace(as_it_stands(runner, failure), files=repro_writer(runner, failure)())
            results.count(results.file(seen), Hits.of(failure))
            raise
        if found is None or finding is None:
            results.unconfirmed(name, failure.case, failure.kind)
            return None, None
        results.count(id := results.file(finding), Hits.of(failure))
        for crash in found.problem.crashes[:1]:
            self.examined(runner, crash, seconds)
        return id, finding
