"""A searcher has a runner for each backend, and does the jobs that the manager hands it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, Outcome, check, failures
from ulpfuzz.findings.confirming import confirm
from ulpfuzz.findings.evidence import with_context
from ulpfuzz.findings.examining import examine, reported
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.rechecking import recheck
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import Clock, OutOfTime
from ulpfuzz.workers.runner import SLOW_COMPILER, Runner

from .exploring import Explorer, Send, surviving
from .jobs import Done, Examine, Explore, Found, Glance, Job, Ready, Recheck
from .plan import Plan
from .results import Present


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

    def _examined(self, job: Examine) -> Finding | None:
        runner = self._runners[job.exemplar.backend.lower()]
        failure, fresh = self._again(runner, job.exemplar)
        if failure is None:
            return None
        if (found := examine(runner, failure, job.prior, self._max_ulp, confirmed=fresh)) is None:
            return None
        for crash in found.problem.crashes[:1]:
            self._explorer.sight(runner, crash)
        finding = reported(found, job.prior, list(self._runners.values()))
        best = found.problem.best
        # A shrunk case may fail in further outputs, which its replay would then show as news.
        for other in failures(best.outcome) if finding and finding.files else ():
            if other.output != best.output:
                self._explorer.sight(runner, other, saved=True)
        return finding and replace(finding, saved=job.exemplar.saved)

    def _in_context(self, exemplar: Finding) -> Finding:
        runner = self._runners[exemplar.backend.lower()]
        quick = (own for own in self._runners.values() if own.backend.slowness < SLOW_COMPILER)
        others = [own for own in quick if own is not runner]
        return with_context(runner, others, exemplar, Judge(exemplar.case, self._max_ulp))

    def _again(self, runner: Runner, exemplar: Finding) -> tuple[Failure | None, bool]:
        """The failure with its outputs, and whether it took a fresh worker to get it."""
        case, output = exemplar.case, exemplar.output
        seen = Execution(exemplar.route, past=self._explorer.pasts.take(case))
        # Only wrong values can be diagnosed, which often saves the fresh worker.
        for outcome in (
            check(runner, Judge(case, self._max_ulp)) if exemplar.comparison.worst else ()
        ):
            if outcome.of(output).verdict == exemplar.kind:
                execution = replace(outcome.execution, past=seen.past)
                return Failure(replace(outcome, execution=execution), output), False
        failure = Failure(Outcome(case, seen, {output: exemplar.comparison}), output)
        return confirm(runner, failure, self._max_ulp), True
