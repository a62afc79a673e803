"""From a failure to a finding: confirm it, shrink it, find its triggers, and group it."""

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.repro import repro_files
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.workers.runner import OutOfTime, Runner

from . import edits, grouping
from .check import check, gravest
from .features import Feature, features
from .finding import Axis, Failure, Finding, Trigger, failures
from .problem import Problem
from .shrink import find_triggers, shrink

SHRINK_SECONDS = 10.0
FLAKY_REPEATS = 30
_RECHECK_SHARE = 0.3
_SHARE_OF_TIME_LEFT = 0.6
HANG_PATIENCE = 0.04
_TOO_LARGE_TO_FLIP = 1 << 23


class Board(Protocol):
    """Where findings are kept, perhaps in another process."""

    def findings(self, backend: str, op: str) -> dict[str, Finding]: ...

    def add(self, finding: Finding, seen: int) -> str | None:
        """Record a new finding, unless its op has more than the `seen` it was compared with."""

    def hit(self, id: str, better: Finding | None = None) -> None: ...

    def unconfirmed(self, backend: str, case: Case, kind: Verdict) -> None: ...


def confirm(runner: Runner, failure: Failure, max_ulp: float | None) -> Failure | None:
    """The failure as a fresh worker gives it. The old worker's memory may have been corrupt.

    A failure that comes and goes is returned with repeats, and one that does not is without.
    """
    kinds = (failure.kind,) if failure.kind == Verdict.NONDETERMINISTIC else None
    many = max(FLAKY_REPEATS, failure.case.repeats)

    def attempt(repeats: int, fresh: bool = True) -> Failure | None:
        if fresh:
            runner.refresh()
        judge = Judge(replace(failure.case, repeats=repeats), max_ulp)
        found = [Failure(outcome, failure.output) for outcome in check(runner, judge)]
        failed = [f for f in found if f.kind.failed and (not kinds or f.kind in kinds)]
        return min(failed, key=lambda f: f.kind.rank, default=None)

    if not kinds and (once := attempt(1)):
        cheap = failure.case.work < 1 << 16 and once.kind != Verdict.HANG
        if not cheap or all(attempt(1, fresh=False) for _ in range(3)):
            return once
    return attempt(many)


@contextmanager
def impatient(runner: Runner, failure: Failure) -> Iterator[None]:
    """A hang is met many times while it shrinks. Its repro then waits the full time."""
    before = runner.patience
    if failure.kind == Verdict.HANG and not runner.backend.compiles:
        runner.patience = HANG_PATIENCE
    try:
        yield
    finally:
        runner.patience = before


def describe(problem: Problem, shrunk: bool) -> Finding:
    """The finding for the best failure so far, without its repro."""
    runner, failure = problem.runner, problem.best
    execution = failure.outcome.execution
    triggers: tuple[Trigger, ...] | None = None
    if failure.case.size < _TOO_LARGE_TO_FLIP:
        with suppress(OutOfTime):
            triggers = find_triggers(problem)
    assert execution.program is not None
    return Finding(
        runner.backend.name,
        runner.description.version,
        failure.case,
        failure.output,
        failure.comparison,
        triggers or (),
        execution.kernels,
        execution.route,
        execution.program.storage,
        execution.program.composed,
        shrunk,
        searched=triggers is not None,
    )


def with_repro(runner: Runner, finding: Finding, failure: Failure) -> Finding:
    """Write the repro, and run it in a fresh process."""
    case, ran = failure.case, failure.outcome.execution
    assert ran.program is not None
    programs = runner.backend.programs(case, ran.route, runner.description)
    program = next(p for p in programs if p.source == ran.program.source)
    timeout = runner.timeout(case)
    files = repro_files(runner.backend, program, case, failure.output, failure.comparison, timeout)
    verdict = Verdict.PASS
    with tempfile.TemporaryDirectory() as folder, suppress(OutOfTime):
        for name, content in files.items():
            write_whole(Path(folder, name), content)
        verdict, _ = runner.run_script(Path(folder, "repro.py"), timeout * case.repeats + 30)
    # A hung repro ends itself abruptly.
    wanted = {Verdict.HANG: Verdict.CRASH}.get(finding.kind, ran.verdict or Verdict.WRONG)
    if verdict != wanted and finding.kind == Verdict.CRASH and case.repeats == 1:
        # Whether corrupt memory is noticed depends on the heap, which differs in a script.
        case = replace(case, repeats=FLAKY_REPEATS)
        looped = Failure(replace(failure.outcome, case=case), failure.output)
        return with_repro(runner, replace(finding, case=case), looped)
    return replace(finding, files=files, reproduced=verdict == wanted)


class Investigator:
    """Handles the failures of one backend. Most are repeats, which must cost little."""

    def __init__(self, runner: Runner, board: Board, max_ulp: float | None) -> None:
        self._runner, self._board, self._max_ulp = runner, board, max_ulp
        self._known: dict[str, dict[str, Finding]] = {}
        self._seen: Counter[object] = Counter()
        self._resolved: dict[object, str] = {}
        self._strided: defaultdict[str, set[str]] = defaultdict(set)
        self._allowance = 1.0
        """Seconds that may be spent on shrinking failures that look like a known finding."""
        self._last_config: object = None
        self.hanging_ops: set[str] = set()

    def explored(self, seconds: float) -> None:
        self._allowance += seconds * _RECHECK_SHARE

    def triage(self, failure: Failure) -> None:
        """Count a drawn case's failure towards a finding, old or new."""
        with impatient(self._runner, failure):
            failure, suspect = self._beyond_known(failure)
        bucket = suspect, *_bucket(failure, fine=suspect is not None)
        self._seen[bucket] += 1
        count, likely = self._seen[bucket], suspect or self._resolved.get(bucket)
        due = count.bit_count() == 1 and failure.case.config != self._last_config
        if likely and not (due and self._allowance > 0):
            self._board.hit(likely)
            return
        self._last_config, start = failure.case.config, time.monotonic()
        id = self._recheck(failure) if likely else self.investigate(failure, SHRINK_SECONDS)
        if likely:
            self._allowance -= time.monotonic() - start
        if id:
            self._resolved[bucket] = id

    def _recheck(self, failure: Failure) -> str | None:
        """Shrink what is probably an old finding. It is confirmed only if it proves to be new."""
        problem, finding = self._shrunk(failure, SHRINK_SECONDS)
        known = self._known[finding.case.op].values()
        if any(self._same(problem, finding, old, not finding.shrunk) for old in known):
            return self._record(problem, finding, not finding.shrunk)
        return self.investigate(problem.best, SHRINK_SECONDS)

    def _beyond_known(self, failure: Failure) -> tuple[Failure, str | None]:
        """The finding that explains a failure, or else the failure without what those explain."""
        if failure.kind == Verdict.EXTREMAL:
            problem = Problem(self._runner, failure, self._max_ulp)
            failure = problem.failing(edits.with_non_finite_as(failure.case, 1)) or failure
        remaining = dict(self._known.get(failure.case.op, {}))
        while True:
            shared = {
                id: grouping.shared_triggers(failure, f, self._strided[id])
                for id, f in remaining.items()
            }
            suspects = [id for id in shared if shared[id] is not None]
            if not suspects:
                return failure, None
            suspect = max(suspects, key=lambda id: len(shared[id] or ()))
            if (survivor := self._survivor(failure, shared[suspect] or [])) is None:
                return failure, suspect
            failure = survivor
            del remaining[suspect]

    def _survivor(self, failure: Failure, shared: list[list[Feature]]) -> Failure | None:
        """The failure without one of a finding's triggers, if it does not vanish."""
        if self._runner.backend.compiles or failure.case.work > 1 << 16:
            return None
        problem = Problem(self._runner, failure, self._max_ulp)
        for alike in shared:
            case = alike[0].undone()
            for feature in alike[1:]:
                again = [f for f in features(case) if f.trigger == feature.trigger] if case else []
                case = again[0].undone() if again else case
            if survivor := problem.failing(case, may_change=False):
                return survivor
        return None

    def _shrunk(self, failure: Failure, seconds: float) -> tuple[Problem, Finding]:
        problem, shrunk = Problem(self._runner, failure, self._max_ulp), False
        seconds += min(failure.case.work * 1e-5, 2 * seconds)
        left = self._runner.deadline - time.monotonic()
        with impatient(self._runner, failure):
            with suppress(OutOfTime):
                shrunk = shrink(problem, min(seconds, left * _SHARE_OF_TIME_LEFT))
            return problem, describe(problem, shrunk)

    def investigate(self, failure: Failure, seconds: float) -> str | None:
        """Confirm, shrink for about `seconds` at most, and record. Returns the finding's id."""
        with impatient(self._runner, failure):
            confirmed = confirm(self._runner, failure, self._max_ulp)
        if confirmed is None:
            self._board.unconfirmed(self._runner.backend.name, failure.case, failure.kind)
            return None
        problem, finding = self._shrunk(confirmed, seconds)
        id = self._record(problem, finding, cut_short=not finding.shrunk)
        if id and finding.kind == Verdict.HANG:
            self.hanging_ops.add(finding.case.op)
        for crash in problem.crashes[:1]:
            self.triage(crash)
        return id

    def _record(self, problem: Problem, finding: Finding, cut_short: bool) -> str | None:
        if id := self._filed(problem, finding, cut_short):
            self._strided[id] |= {t.detail for t in finding.triggers if t.name == "layout"}
        return id

    def _filed(self, problem: Problem, finding: Finding, cut_short: bool) -> str | None:
        runner, op = self._runner, finding.case.op
        while True:
            known = self._known[op] = self._board.findings(finding.backend, op)
            id = next(
                (id for id, old in known.items() if self._same(problem, finding, old, cut_short)),
                None,
            )
            wanted = id is None or grouping.simpler(replace(finding, reproduced=True), known[id])
            if wanted and finding.files is None:
                finding = with_repro(runner, finding, problem.best)
            if id is not None:
                better = wanted and grouping.simpler(finding, known[id])
                self._board.hit(id, finding if better else None)
                known[id] = finding if better else known[id]
                return id
            in_time = time.monotonic() < runner.deadline
            if finding.kind == Verdict.HANG and not finding.reproduced and in_time:
                # Given the full time, it finished: it was only slow.
                self._board.unconfirmed(finding.backend, finding.case, finding.kind)
                return None
            if id := self._board.add(finding, len(known)):
                known[id] = finding
                return id

    def _same(self, problem: Problem, finding: Finding, old: Finding, cut_short: bool) -> bool:
        if cut_short and grouping.shared_triggers(problem.best, old) is not None:
            return True
        if not grouping.same_fault(finding, old):
            return False
        with suppress(OutOfTime):
            return not grouping.apart_in_value(problem, finding, old)
        return True

    def replay(self, case: Case) -> Failure:
        """The gravest result of a saved case. A failure is recorded as it stands."""
        runner = self._runner
        large = case.size >= _TOO_LARGE_TO_FLIP
        if large:
            runner.refresh()  # So that its one run needs no confirming.
        outcome = gravest(check(runner, Judge(case, self._max_ulp)))
        result = Failure(outcome, outcome.output)
        if not (result.kind.failed and runner.backend.accountable):
            return result
        confirmed = result if large else confirm(runner, result, self._max_ulp)
        if confirmed is None:
            self._board.unconfirmed(runner.backend.name, case, result.kind)
            outcome = gravest(check(runner, Judge(case, self._max_ulp)))
            return Failure(outcome, outcome.output)
        for failure in failures(confirmed.outcome):
            problem = Problem(runner, failure, self._max_ulp)
            with impatient(runner, failure):
                finding = describe(problem, shrunk=False)
            self._record(problem, finding, cut_short=False)
        return confirmed


def _bucket(failure: Failure, fine: bool) -> tuple[object, ...]:
    """Failures in one bucket are probably one fault."""
    case = failure.case
    firm = [f for f in features(case) if f.trigger.axis in (Axis.PATH, Axis.MODE)]
    paths = frozenset(f.trigger.name + f.subject for f in firm)
    coarse = case.op, failure.output, failure.kind, failure.glaring, DTYPES[case.dtype].narrow
    if not fine:
        return *coarse, paths - {"gradients", "keepdim"}
    source = next(iter(case.inputs.values())).data
    return *coarse, case.size.bit_length() // 4, getattr(source, "distribution", None)
