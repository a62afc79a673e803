"""What becomes of a failure: a hit on an old finding, a new finding, or a doubt."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.checking import Failure, Outcome, check, failures, gravest, gravest_of
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import FAIL_BY_DEFAULT, Verdict
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.workers.runner import OutOfTime, Runner

from . import evidence
from .causes import HIGH, LOW, SHARED, diagnose, vaguer
from .causes.cause import Cause
from .examining import described, examined, graded, outlined
from .finding import Finding
from .harm import evident_harm, is_ruined, unmeasured_harm
from .links import linked, shared_triggers
from .registry import Registry
from .repeats import Repeats
from .severity import fails_by_default, severity, severity_of

_SHRINK_SECONDS = 10.0
_MILD_SHRINK_SECONDS = 3.0
_LOW_SHRINK_SECONDS = 0.5
_SHARE_OF_TIME_LEFT = 0.6
_FEW = 64
_SHOWN_IN_FULL = 2
"""A built-in backend may show one cause of precision in dozens of ops. The rest are outlined."""


def _better(a: Finding, b: Finding) -> bool:
    """Whether `a` should replace `b` as the example of a fault that both show."""
    if b.ceiling is not None:
        # Other values move an error by any factor. It is news if it turns wrong, or glaring.
        glares = a.glaring and not b.glaring and a.case.dtype == b.case.dtype
        wrong = a.comparison.judged == Verdict.WRONG and not a.cause
        worse = wrong and (glares or b.comparison.judged != Verdict.WRONG)
        return worse and a.raw_ulps > b.ceiling

    if fails_by_default(a) != fails_by_default(b):
        return fails_by_default(a)
    if (a.harm or b.harm) and severity(a) != severity(b):
        return bool(a.harm)
    if a.cause and b.cause and a.cause.name != b.cause.name:
        return severity(a).rank < severity(b).rank or (
            severity(a) == severity(b) and vaguer(b.cause, a.cause)
        )

    def cost(finding: Finding) -> tuple[object, ...]:
        case, slight = finding.case, finding.kind == Verdict.WRONG and not finding.glaring
        flaws = not finding.cause, not finding.reproduced, severity(finding).rank, slight
        # A strided parameter is a likelier sight in a real model than a strided buffer.
        obscure = sum(t.detail in case.spec.without_gradient for t in finding.triggers)
        triggers = sum(t.axis != Axis.VARIANT for t in finding.triggers)
        unfinished = not finding.shrunk, not finding.searched
        return *flaws, *unfinished, obscure, triggers, max(case.size, 4).bit_length()

    return cost(a) < cost(b)


def _outranks(runner: Runner, failure: Failure, old: Finding) -> bool:
    """Whether a failure could fail a build that the finding which it repeats would not."""
    if old.ceiling is not None or severity(old) == HIGH:
        return False
    graver = failure.kind in FAIL_BY_DEFAULT and old.kind not in FAIL_BY_DEFAULT
    if graver or evident_harm(failure, runner.traits):
        return True
    # A framework has hundreds of roundings, each of which ruins some case whose data cancel.
    return runner.backend.name not in BUILT_IN and is_ruined(failure, runner.traits)


def _settled_by(old: Finding, failure: Failure, cause: Cause | None) -> bool:
    """Whether a failure has an old finding's cause, and would make no better example of it."""
    if not (cause and old.cause and (old.output, old.cause.key) == (failure.output, cause.key)):
        return False
    poor = old.case.size > _FEW or not old.shrunk or severity(old).rank > severity_of(cause).rank
    return not poor or old.ceiling is not None or cause.name in SHARED


class Triage:
    """Handles the failures of one backend."""

    def __init__(
        self, runner: Runner, registry: Registry, max_ulp: float | None, peers: Sequence[Runner]
    ) -> None:
        """The `peers` are asked what they make of each finding's case."""
        self._runner, self._registry, self._max_ulp = runner, registry, max_ulp
        self._others = [peer for peer in peers if peer is not runner]
        self._repeats, self._saved = Repeats(runner, max_ulp), False
        self._known: dict[str, dict[str, Finding]] = {}
        """By op and id, as last seen in the registry."""
        self._outranked: Counter[str] = Counter()
        """By id, the failures that seemed to repeat a finding in a graver form."""
        self.seconds: float | None = None
        """For shrinking one failure, if the user has set it."""
        self.news: list[Finding] = []
        """New findings, which a run may try elsewhere."""
        self.before: Callable[[str, str], bool] = lambda op, output: False
        """Is told the op and the output of a failure. True if it may have added their findings."""

    def _refreshed(self, op: str) -> dict[str, Finding]:
        self._known[op] = self._registry.findings(self._runner.backend.name, op)
        return self._known[op]

    @contextmanager
    def watching(self, op: str) -> Iterator[None]:
        """Around a batch. Exploring earns time for second looks, and a known hang is cut short."""
        runner, start = self._runner, self._runner.clock()
        hangs = any(old.kind == Verdict.HANG for old in self._known.get(op, {}).values())
        runner.patience = evidence.HANG_PATIENCE if hangs else 1
        try:
            yield
        finally:
            runner.patience = 1
            self._repeats.explored(runner.clock() - start)

    def take(self, failure: Failure, saved: bool = False) -> str | None:
        """The id of the finding that it counts towards. A `saved` case is from the corpus."""
        self._saved = saved
        try:
            return self._credit(self._attributed(failure), failure)
        except OutOfTime:
            self._hold(failure)
            return None

    def _credit(self, id: str | None, failure: Failure) -> str | None:
        if id and failure.case.network:
            self._registry.used_by(id, failure.case.network)
        return id

    def _hit(self, id: str) -> str:
        self._registry.hit(id)
        return id

    def _hold(self, failure: Failure) -> Finding:
        """Have the failure reported as it stands, should the run end now."""
        finding = evidence.as_finding(self._runner, failure, None, shrunk=False)
        files = evidence.repro_of(self._runner, failure)
        harm = unmeasured_harm(failure, self._runner.traits)
        self._registry.open(replace(finding, files=files, saved=self._saved, harm=harm))
        return finding

    def _attributed(self, failure: Failure) -> str | None:
        op, saved = failure.case.op, self._saved
        stale = self.before(op, failure.output) or op not in self._known
        known = self._refreshed(op) if stale else self._known[op]
        for id, old in known.items() if saved else ():
            if (old.case, old.output) == (failure.case, failure.output):
                return self._hit(id)
        with evidence.impatient(self._runner, failure):
            guess = self._repeats.guess(failure, known, saved)
        due = guess.due
        if guess.likely in known and _outranks(self._runner, guess.failure, known[guess.likely]):
            self._outranked[guess.likely] += 1
            due |= self._outranked[guess.likely].bit_count() == 1
        if guess.likely and not due:
            return self._hit(guess.likely)
        held, before = self._hold(guess.failure), set(known)
        with self._repeats.spending(guess.purpose, free=saved or not guess.likely):
            found = self._investigated(guess.failure, probably_old=bool(guess.likely))
        self._registry.close(held.place)
        if found:
            self._repeats.resolve(guess, found, old=found in before)
        return found

    def _confirmed(self, failure: Failure) -> Failure | None:
        runner, max_ulp = self._runner, self._max_ulp
        with evidence.impatient(runner, failure):
            confirmed = evidence.confirm(runner, failure, max_ulp)
            confirmed = confirmed or evidence.confirm_after_history(runner, failure, max_ulp)
        if confirmed is None:
            self._registry.unconfirmed(runner.backend.name, failure.case, failure.kind)
        return confirmed

    def _investigated(self, failure: Failure, probably_old: bool) -> str | None:
        """A fresh worker is costly. What is `probably_old` is confirmed only if it proves new."""
        runner, known = self._runner, self._refreshed(failure.case.op)
        diagnosis = diagnose(runner, failure)
        for id, old in known.items():
            if _settled_by(old, failure, diagnosis.cause) and not _outranks(runner, failure, old):
                return self._hit(id)
        if self._is_routine(failure, diagnosis.cause):
            problem, finding = outlined(runner, failure, diagnosis, self._max_ulp)
            return self._filed(problem, finding, routine=True)
        if (confirmed := failure if probably_old else self._confirmed(failure)) is None:
            return None
        if confirmed.case != failure.case or confirmed.kind != failure.kind:
            diagnosis = diagnose(runner, confirmed)
        seconds, olds = self._seconds(confirmed, diagnosis.cause), list(known.values())
        problem, finding = examined(runner, confirmed, diagnosis, self._max_ulp, seconds, olds)
        if probably_old and not any(self._same(problem, finding, old) for old in olds):
            return self._investigated(problem.best, probably_old=False)
        found = self._filed(problem, finding)
        for crash in problem.crashes[:1]:
            self.take(crash, self._saved)
        return found

    def _is_routine(self, failure: Failure, cause: Cause | None) -> bool:
        """A graph is not: it may well come down to one op, whose finding it would be."""
        name = self._runner.backend.name
        if cause is None or self._saved or failure.case.spec.graph or name not in BUILT_IN:
            return False
        return cause.name in SHARED and self._registry.count(name, cause.name) >= _SHOWN_IN_FULL

    def _seconds(self, failure: Failure, cause: Cause | None) -> float:
        """For shrinking. The mildest findings are the commonest, and get least."""
        mild = failure.kind.rank >= Verdict.IMPRECISE.rank
        seconds = _MILD_SHRINK_SECONDS if mild else _SHRINK_SECONDS
        if cause and severity_of(cause) == LOW:
            seconds = _LOW_SHRINK_SECONDS * (3 if self._runner.backend.compiles else 1)
        if failure.case.spec.graph and not mild:  # Each node that is removed takes a compile.
            seconds *= max(self._runner.backend.slowness / evidence.SLOW_COMPILER, 1)
        seconds = self.seconds or seconds + min(failure.case.work * 1e-5, 2 * seconds)
        return min(seconds, (self._runner.deadline - self._runner.clock()) * _SHARE_OF_TIME_LEFT)

    def _same(self, problem: Problem, finding: Finding, old: Finding) -> bool:
        cut_short = finding.shrinking and not (finding.shrunk or finding.cause)
        if cut_short and shared_triggers(problem.best, old) is not None:
            return True
        with suppress(OutOfTime):
            return linked(problem, finding, old)
        return True

    def _with_evidence(self, problem: Problem, finding: Finding, routine: bool) -> Finding:
        # The mildest findings are too many to compile further programs for each.
        mild, finding = routine or severity(finding) == LOW, replace(finding, saved=self._saved)
        brief = routine or (mild and self._runner.backend.compiles)
        if not brief:
            finding = evidence.with_variants(problem, finding)
        finding = evidence.with_repro(self._runner, finding, problem.best)
        finding = evidence.for_its_draft(self._runner, finding, problem.best, mild, brief)
        witnesses = [other for other in self._others if not (mild and other.backend.compiles)]
        judge = Judge(problem.case, self._max_ulp)
        return evidence.with_context(self._runner, witnesses, finding, judge)

    def _filed(self, problem: Problem, finding: Finding, routine: bool = False) -> str | None:
        self.before(finding.case.op, finding.output)  # Shrinking may have changed either.
        while True:  # Another searcher may add a finding meanwhile.
            known = self._refreshed(finding.case.op)
            id = next((id for id, old in known.items() if self._same(problem, finding, old)), None)
            wanted = id is None or _better(replace(finding, reproduced=True), known[id])
            if wanted and finding.files is None:
                finding = self._with_evidence(problem, finding, routine)
            if id is not None:
                better = wanted and _better(finding, known[id])
                self._registry.hit(id, finding if better else None)
                known[id] = finding if better else known[id]
                return id
            in_time = self._runner.clock() < self._runner.deadline
            if finding.kind == Verdict.HANG and not finding.reproduced and in_time:
                # Given the full time, it finished: it was only slow.
                self._registry.unconfirmed(finding.backend, finding.case, finding.kind)
                return None
            if id := self._registry.add(finding, len(known)):
                known[id] = replace(finding, files=None)
                self.news.append(known[id])
                return id

    def replay(self, judge: Judge) -> tuple[Outcome, list[str]]:
        """A given case's gravest outcome, and its findings. They are recorded as they stand."""
        runner = self._runner
        large = judge.case.size >= evidence.TOO_LARGE_TO_FLIP
        if large:
            runner.refresh()  # So that its one run needs no confirming.
        result = gravest_of(check(runner, judge))
        if not (result.kind.reported and runner.backend.accountable):
            return result.outcome, []
        if (confirmed := result if large else self._confirmed(result)) is None:
            return gravest(check(runner, judge)), []
        recorded = [self.record(failure) for failure in failures(confirmed.outcome)]
        return gravest([own.outcome for own, _ in recorded]), [id for _, id in recorded if id]

    def record(self, failure: Failure) -> tuple[Failure, str | None]:
        """File a confirmed failure as it stands. Returns it with its final verdict, and its id."""
        diagnosis = diagnose(self._runner, failure)
        for id, old in self._refreshed(failure.case.op).items():
            if (old.case, old.output) == (failure.case, failure.output):
                return graded(failure, diagnosis), self._credit(self._hit(id), failure)
        problem = Problem(self._runner, failure, self._max_ulp)
        found = self._filed(problem, described(problem, diagnosis, shrunk=False))
        return graded(failure, diagnosis), self._credit(found, failure)
