"""A searcher has a runner for each backend, and does the jobs that the manager hands it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, Outcome, check, failures
from ulpfuzz.findings.confirming import confirm
from ulpfuzz.findings.evidence import with_quick_context
from ulpfuzz.findings.examining import examine, reported, with_diagnosis
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.rechecking import recheck
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import Clock, OutOfTime
from ulpfuzz.workers.runner import Runner

from .exploring import Explorer
from .jobs import Diagnose, Done, Examine, Explore, Found, Glance, Job, Ready, Recheck
from .plan import Plan
from .results import Present
from .trying import Send, surviving

_DIAGNOSIS_SECONDS, _DIAGNOSIS_SHARE = 2, 0.01
"""One gets so many seconds more than its backend's `slowness`, or that share of the time left."""


class Searcher:
    def __init__(
        self, plan: Plan, runners: Sequence[Runner], send: Send, clock: Clock = time.monotonic
    ) -> None:
        self._runners = {runner.backend.name.lower(): runner for runner in runners}
        self._max_ulp, self._send, self._clock = plan.max_ulp, send, clock
        self._explorer = Explorer(plan, runners, send, clock)
        for runner in runners:
            runner.clock, runner.deadline = clock, plan.deadline or runner.deadline
        backends = {runner.backend.name: Present.of(runner) for runner in runners}
        send(Ready(backends, self._explorer.cells, self._explorer.owed()))

    def perform(self, job: Job) -> None:
        start, runners = self._clock(), list(self._runners.values())
        with suppress(OutOfTime):
            match job:
                case Explore():
                    self._explorer.explore(job)
                case Diagnose(exemplar):
                    with surviving(self._send, exemplar.case):
                        self._send(Found(self._diagnosed(exemplar)))
                case Examine(exemplar):
                    with surviving(self._send, exemplar.case):
                        self._send(Found(self._examined(job)))
                case Glance(exemplar):
                    with surviving(self._send, exemplar.case):
                        self._send(Found(self._in_context(exemplar)))
                case Recheck(entry):
                    runner = self._runners[entry.backend.lower()]
                    with surviving(self._send, entry.case):
                        self._send(recheck(entry, runner, runners, self._max_ulp))
        self._send(Done(self._clock() - start))

    def _diagnosed(self, exemplar: Finding) -> Finding | None:
        """One whose every experiment takes seconds would use up the time of hundreds."""
        runner, now = self._runners[exemplar.backend.lower()], self._clock()
        end, least = runner.deadline, _DIAGNOSIS_SECONDS + runner.backend.slowness
        runner.deadline = min(end, now + max(least, _DIAGNOSIS_SHARE * (end - now)))
        try:
            with suppress(OutOfTime):
                failure = self._recurring(runner, exemplar)
                found = with_diagnosis(runner, exemplar, failure) if failure else exemplar
                if self._clock() < runner.deadline:  # Or some experiment may have been cut short.
                    return found
            return None
        finally:
            runner.deadline = end

    def _examined(self, job: Examine) -> Finding | None:
        runner = self._runners[job.exemplar.backend.lower()]
        failure, fresh = self._again(runner, job.exemplar)
        if failure is None:
            return None
        seen = None if fresh else job.exemplar
        found = examine(runner, failure, job.prior, self._max_ulp, confirmed=fresh, seen=seen)
        if found is None:
            return None
        for crash in found.problem.crashes[:1]:
            self._explorer.trier.sight(runner, crash)
        finding = reported(found, job.prior, list(self._runners.values()))
        best = found.problem.best
        # A shrunk case may fail in further outputs, which its replay would then show as news.
        for other in failures(best.outcome) if finding and finding.files else ():
            if other.output != best.output:
                self._explorer.trier.sight(runner, other, saved=True)
        return finding and replace(finding, saved=job.exemplar.saved)

    def _in_context(self, exemplar: Finding) -> Finding:
        runner = self._runners[exemplar.backend.lower()]
        others = [own for own in self._runners.values() if own is not runner]
        return with_quick_context(runner, others, exemplar, self._max_ulp)

    def _recurring(self, runner: Runner, exemplar: Finding) -> Failure | None:
        """In the worker as it is. Only wrong values can be diagnosed, and are tried there."""
        judge = Judge(exemplar.case, self._max_ulp)
        outcomes = check(runner, judge) if exemplar.comparison.worst else ()
        found = (Failure(outcome, exemplar.output) for outcome in outcomes)
        return next((failure for failure in found if failure.kind == exemplar.kind), None)

    def _again(self, runner: Runner, exemplar: Finding) -> tuple[Failure | None, bool]:
        """The failure with its outputs, and whether it took a fresh worker to get it."""
        case, output = exemplar.case, exemplar.output
        seen = Execution(exemplar.route, past=self._explorer.trier.pasts.take(case))
        if again := self._recurring(runner, exemplar):
            execution = replace(again.outcome.execution, past=seen.past)
            return Failure(replace(again.outcome, execution=execution), output), False
        failure = Failure(Outcome(case, seen, {output: exemplar.comparison}), output)
        return confirm(runner, failure, self._max_ulp), True
