"""From a failure to a finding: confirm it, shrink it, find its triggers, and group it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ulpfuzz.checking import Failure, Outcome, check, failures, gravest, gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Feature, features
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.shrinking.shrinker import shrink
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.workers.runner import OutOfTime, Runner

from . import grouping
from .evidence import (
    HANG_PATIENCE,
    TOO_LARGE_TO_FLIP,
    as_finding,
    confirm,
    confirm_after_history,
    describe,
    impatient,
    repro_of,
    with_context,
    with_repro,
    with_variants,
)
from .finding import Finding
from .identity import apart_in_value, same_fault
from .registry import Registry

_SHRINK_SECONDS = 10.0
_MILD_SHRINK_SECONDS = 3.0
_RECHECK_SHARE = 0.1
_PROBING_SHARE = 0.05
_SHARE_OF_TIME_LEFT = 0.6


class Triage:
    """Handles the failures of one backend. Most are repeats, which must cost little."""

    def __init__(
        self, runner: Runner, registry: Registry, max_ulp: float | None, peers: Sequence[Runner]
    ) -> None:
        """The `peers` are asked what they make of each finding's case."""
        self.seconds: float | None = None
        """For shrinking one failure, if the user has set it."""
        self._others = [peer for peer in peers if peer is not runner]
        self._saved = False
        self._runner, self._registry, self._max_ulp = runner, registry, max_ulp
        self._known: dict[str, dict[str, Finding]] = {}
        self._seen: Counter[object] = Counter()
        self._resolved: dict[object, str] = {}
        self._strided: defaultdict[str, set[str]] = defaultdict(set)
        self._allowance = 1.0
        """Seconds that may be spent on shrinking failures that look like a known finding."""
        self._probing = 1.0
        """Seconds that may be spent on trying such failures without the finding's triggers."""
        self._last_config: object = None
        self.news: list[Finding] = []
        """New findings, which a run may try elsewhere."""
        self._hanging_ops: set[str] = set()

    @contextmanager
    def watching(self, op: str) -> Iterator[None]:
        """Around a batch. Exploring earns time for second looks, and a known hang is cut short."""
        runner, start = self._runner, self._runner.clock()
        runner.patience = HANG_PATIENCE if op in self._hanging_ops else 1
        try:
            yield
        finally:
            runner.patience, seconds = 1, runner.clock() - start
            self._allowance += seconds * _RECHECK_SHARE
            self._probing += seconds * _PROBING_SHARE

    def take(self, failure: Failure, saved: bool = False) -> str | None:
        """The id of the finding that it counts towards. A `saved` case is from the corpus."""
        try:
            return self._credit(self._attributed(failure, saved), failure.case)
        except OutOfTime:
            self._hold(failure)
            return None

    def _hold(self, failure: Failure) -> Finding:
        """Have the failure reported as it stands, should the run end now."""
        finding = as_finding(self._runner, failure, None, shrunk=False)
        self._registry.open(
            replace(finding, files=repro_of(self._runner, failure), saved=self._saved)
        )
        return finding

    def _credit(self, id: str | None, case: Case) -> str | None:
        if id and case.network:
            self._registry.used_by(id, case.network)
        return id

    def _attributed(self, failure: Failure, saved: bool) -> str | None:
        op, self._saved = failure.case.op, saved
        if op not in self._known:
            self._known[op] = self._registry.findings(self._runner.backend.name, op)
        for name, finding in self._known[op].items() if saved else ():
            if (finding.case, finding.output) == (failure.case, failure.output):
                self._registry.hit(name)
                return name
        start = self._runner.clock()
        with impatient(self._runner, failure):
            failure, suspect = self._beyond_known(failure, saved or self._probing > 0)
        self._probing -= 0 if saved else self._runner.clock() - start
        bucket = suspect, *grouping.bucket(failure, fine=suspect is not None)
        self._seen[bucket] += 1
        count, likely = self._seen[bucket], suspect or self._resolved.get(bucket)
        due = count.bit_count() == 1 and failure.case.config != self._last_config
        # A saved case that merely looks like a finding may be the only example of a second fault.
        due = (due and self._allowance > 0) or (saved and not self._runner.backend.compiles)
        if (
            suspect
            and failure.glaring
            and not self._known[op][suspect].keys(Axis.PATH, Axis.MODE, Axis.DTYPE)
        ):
            # It explains every failure of its op, so each new set of flags deserves a look.
            self._seen[flags := (suspect, grouping.flags(failure.case))] += 1
            due |= (
                self._seen[flags] <= 2
                and failure.kind == Verdict.WRONG
                and not self._runner.backend.compiles
            )
        due &= not (likely and self._known[op][likely].case.after)
        if likely and not due:
            self._registry.hit(likely)
            return likely
        held = self._hold(failure)
        self._last_config, start = failure.case.config, self._runner.clock()
        id = self._recheck(failure) if likely else self._investigate(failure)
        self._registry.close(held.place)
        if likely and not saved:
            self._allowance -= self._runner.clock() - start
        if id:
            self._resolved[bucket] = id
        return id

    def _recheck(self, failure: Failure) -> str | None:
        """Shrink what is probably an old finding. It is confirmed only if it proves to be new."""
        problem, finding = self._shrunk(failure)
        known = self._registry.findings(finding.backend, finding.case.op).values()
        if any(self._same(problem, finding, old, not finding.shrunk) for old in known):
            return self._record(problem, finding, not finding.shrunk)
        return self._investigate(problem.best)

    def _beyond_known(self, failure: Failure, probe: bool) -> tuple[Failure, str | None]:
        """The finding that explains a failure, or else the failure without what those explain.

        Unless it may `probe`, a finding explains any failure that has its triggers.
        """
        if probe and failure.kind == Verdict.EXTREMAL:
            problem = Problem(self._runner, failure, self._max_ulp)
            failure = problem.failing(edits.with_non_finite_as(failure.case, 1)) or failure
        remaining = dict(self._known[failure.case.op])
        while True:
            shared = {
                id: grouping.shared_triggers(failure, f, self._strided[id])
                for id, f in remaining.items()
            }
            suspects = [id for id in shared if shared[id] is not None]
            if not suspects:
                return failure, None
            suspect = max(suspects, key=lambda id: len(shared[id] or ()))
            if not (survivor := probe and self._survivor(failure, shared[suspect] or [])):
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

    def _shrunk(self, failure: Failure) -> tuple[Problem, Finding]:
        problem, shrunk = Problem(self._runner, failure, self._max_ulp), False
        for old in self._known.get(failure.case.op, {}).values():
            if (old.kind, old.output, old.glaring) == (Verdict.WRONG, failure.output, False):
                # Or a glaring failure would shrink into this slight one.
                problem.still_glaring = max(problem.still_glaring, 4 * old.comparison.excess)
        seconds = self._seconds(failure)
        seconds += min(failure.case.work * 1e-5, 2 * seconds)
        start = self._runner.clock()
        left = self._runner.deadline - start
        with impatient(self._runner, failure):
            with suppress(OutOfTime):
                shrunk = shrink(problem, min(seconds, left * _SHARE_OF_TIME_LEFT))
            cost = self._runner.clock() - start, failure.case.size
            return problem, replace(describe(problem, shrunk), shrinking=cost)

    def _confirmed(self, failure: Failure) -> Failure | None:
        runner, max_ulp = self._runner, self._max_ulp
        with impatient(runner, failure):
            confirmed = confirm(runner, failure, max_ulp)
            confirmed = confirmed or confirm_after_history(runner, failure, max_ulp)
        if confirmed is None:
            self._registry.unconfirmed(runner.backend.name, failure.case, failure.kind)
        return confirmed

    def _investigate(self, failure: Failure) -> str | None:
        """Confirm, shrink and record. Returns the finding's id."""
        if (confirmed := self._confirmed(failure)) is None:
            return None
        problem, finding = self._shrunk(confirmed)
        id = self._credit(self._record(problem, finding, not finding.shrunk), failure.case)
        if id and finding.kind == Verdict.HANG:
            self._hanging_ops.add(finding.case.op)
        for crash in problem.crashes[:1]:
            self.take(crash, self._saved)
        return id

    def _record(self, problem: Problem, finding: Finding, cut_short: bool) -> str | None:
        if id := self._filed(problem, finding, cut_short):
            self._strided[id] |= {t.detail for t in finding.triggers if t.name == "layout"}
        return id

    def _filed(self, problem: Problem, finding: Finding, cut_short: bool) -> str | None:
        runner, op = self._runner, finding.case.op
        while True:
            known = self._known[op] = self._registry.findings(finding.backend, op)
            id = next(
                (id for id, old in known.items() if self._same(problem, finding, old, cut_short)),
                None,
            )
            wanted = id is None or grouping.better(replace(finding, reproduced=True), known[id])
            if wanted and finding.files is None:
                finding = with_variants(problem, replace(finding, saved=self._saved))
                finding = with_repro(runner, finding, problem.best)
                judge = Judge(problem.case, self._max_ulp)
                finding = with_context(runner, self._witnesses(finding), finding, judge)
            if id is not None:
                better = wanted and grouping.better(finding, known[id])
                self._registry.hit(id, finding if better else None)
                known[id] = finding if better else known[id]
                return id
            in_time = self._runner.clock() < runner.deadline
            if finding.kind == Verdict.HANG and not finding.reproduced and in_time:
                # Given the full time, it finished: it was only slow.
                self._registry.unconfirmed(finding.backend, finding.case, finding.kind)
                return None
            if id := self._registry.add(finding, len(known)):
                known[id] = finding
                self.news.append(replace(finding, files=None))
                return id

    def _witnesses(self, finding: Finding) -> list[Runner]:
        """The mildest findings are too many to compile a program for each."""
        mild = finding.kind == Verdict.IMPRECISE
        return [other for other in self._others if not (mild and other.backend.compiles)]

    def _same(self, problem: Problem, finding: Finding, old: Finding, cut_short: bool) -> bool:
        if cut_short and grouping.shared_triggers(problem.best, old) is not None:
            return True
        if not same_fault(finding, old):
            return False
        with suppress(OutOfTime):
            return not apart_in_value(problem, finding, old)
        return True

    def replay(self, judge: Judge) -> tuple[Outcome, list[str]]:
        """A given case's gravest outcome, and its findings. They are recorded as they stand."""
        runner = self._runner
        large = judge.case.size >= TOO_LARGE_TO_FLIP
        if large:
            runner.refresh()  # So that its one run needs no confirming.
        result = gravest_of(check(runner, judge))
        if not (result.kind.failed and runner.backend.accountable):
            return result.outcome, []
        if (confirmed := result if large else self._confirmed(result)) is None:
            return gravest(check(runner, judge)), []
        ids = map(self.record, failures(confirmed.outcome))
        return confirmed.outcome, list(filter(None, ids))

    def record(self, failure: Failure) -> str | None:
        """File a confirmed failure as it stands, with its triggers."""
        for id, old in self._registry.findings(self._runner.backend.name, failure.case.op).items():
            if (old.case, old.output) == (failure.case, failure.output):
                self._registry.hit(id)
                return self._credit(id, failure.case)
        problem = Problem(self._runner, failure, self._max_ulp)
        with impatient(self._runner, failure):
            finding = describe(problem, shrunk=False)
        return self._credit(self._record(problem, finding, cut_short=False), failure.case)

    def _seconds(self, failure: Failure) -> float:
        """For shrinking. The mildest kinds are the commonest, and get less."""
        mild = failure.kind.rank >= Verdict.IMPRECISE.rank
        return self.seconds or (_MILD_SHRINK_SECONDS if mild else _SHRINK_SECONDS)
