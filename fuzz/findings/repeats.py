"""Most failures repeat a finding. This says which, at little cost, and when to look closer."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Feature, Trigger, features
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers.runner import Runner

from .causes import fits
from .finding import Finding
from .links import neighbourhood, shared_triggers
from .severity import may_be_regraded

_SHARES = {"second look": 0.04, "other path": 0.04, "probing": 0.04}
"""Of the time spent exploring: for examining likely repeats, for examining a familiar symptom with
other layouts or flags, and for undoing the triggers of known findings."""
_FRUITLESS = 2
"""Examinations that end at an old finding, after which a symptom is familiar."""
_PROBED_WORK = 1 << 16


@dataclass(frozen=True)
class Guess:
    failure: Failure
    """Perhaps without what it shares with findings that do not explain it."""
    likely: str | None
    """The id of the finding that it probably repeats."""
    due: bool
    """Whether to examine it all the same."""
    bucket: object = None
    purpose: str = "second look"
    """Whose share of the time pays for examining a likely repeat."""


def _symptom(failure: Failure) -> tuple[object, ...]:
    case = failure.case
    return case.op, failure.output, failure.kind, failure.glaring, DTYPES[case.dtype].narrow


def _bucket(failure: Failure, suspect: Finding | None) -> tuple[object, ...]:
    """Failures in one bucket are probably one fault."""
    case, coarse = failure.case, _symptom(failure)
    if suspect is None or suspect.cause:
        firm = [f for f in features(case) if f.trigger.axis in (Axis.PATH, Axis.MODE)]
        paths = frozenset(f.trigger.name + f.subject for f in firm) - {"gradients", "keepdim"}
        return *coarse, may_be_regraded(failure), paths
    source = next(iter(case.inputs.values())).data
    return *coarse, case.size.bit_length() // 4, getattr(source, "distribution", None)


def _strided(triggers: Iterable[Trigger]) -> frozenset[str]:
    return frozenset(trigger.detail for trigger in triggers if trigger.name == "layout")


class Repeats:
    def __init__(self, runner: Runner, max_ulp: float | None) -> None:
        self._runner, self._max_ulp = runner, max_ulp
        self._seen: Counter[object] = Counter()
        self._resolved: dict[object, str] = {}
        self._fruitless: defaultdict[object, list[str]] = defaultdict(list)
        """By symptom, the old findings that its examinations have ended at since its last news."""
        self._seconds = dict.fromkeys(_SHARES, 1.0)
        """What may still be spent on each purpose."""
        self._last_config: object = None

    def explored(self, seconds: float) -> None:
        for purpose, share in _SHARES.items():
            self._seconds[purpose] += seconds * share

    @contextmanager
    def spending(self, purpose: str, free: bool = False) -> Iterator[None]:
        start = self._runner.clock()
        yield
        self._seconds[purpose] -= 0 if free else self._runner.clock() - start

    def resolve(self, guess: Guess, id: str, old: bool) -> None:
        """Note what the examination of a guess came to."""
        self._resolved[guess.bucket], self._last_config = id, guess.failure.case.config
        symptom = _symptom(guess.failure)
        self._fruitless[symptom] = [*self._fruitless[symptom], id][-_FRUITLESS:] * old

    def guess(self, failure: Failure, known: Mapping[str, Finding], saved: bool) -> Guess:
        """A `saved` case may be the only example of a second fault, so it gets more care."""
        here = {id: old for id, old in known.items() if old.output == failure.output}
        caused = (
            id for id, old in here.items() if old.cause and fits(self._runner, failure, old.cause)
        )
        if (suspect := next(caused, None)) is None:
            with self.spending("probing", free=saved):
                probe = saved or self._seconds["probing"] > 0
                failure, suspect = self._beyond_known(failure, here, probe)
        old = known[suspect] if suspect else None
        bucket = suspect, *_bucket(failure, old)
        self._seen[bucket] += 1
        count, likely = self._seen[bucket], suspect or self._resolved.get(bucket)
        earlier = self._fruitless[_symptom(failure)]
        if not (likely or saved) and len(earlier) == _FRUITLESS and earlier[-1] in known:
            return Guess(
                failure, earlier[-1], self._seconds["other path"] > 0, bucket, "other path"
            )
        due = count.bit_count() == 1 and failure.case.config != self._last_config
        due = due and self._seconds["second look"] > 0
        if not self._runner.backend.compiles:
            due |= saved or (old is not None and self._unfamiliar(failure, str(suspect), old))
        # A graph may have been shrunk to the finding of a single op, which is not among its own.
        stateful = any(own.case.after for id, own in known.items() if id == likely)
        return Guess(failure, likely, due and not stateful, bucket)

    def _unfamiliar(self, failure: Failure, id: str, old: Finding) -> bool:
        """A finding with no cause would explain every failure of its op, or with any layout."""
        if old.cause or failure.kind != Verdict.WRONG or not failure.glaring:
            return False
        triggers = [feature.trigger for feature in features(failure.case)]
        if old.keys(Axis.PATH):
            needed, strided = _strided(old.triggers), _strided(triggers)
            self._seen[id, strided] += 1
            return not needed <= strided and self._seen[id, strided] == 1
        flags = frozenset(trigger.key for trigger in triggers if trigger.axis == Axis.MODE)
        place = neighbourhood(failure.comparison) if old.needs_only_values else None
        self._seen[sort := (id, flags - {"gradients"}, place)] += 1
        return self._seen[sort] <= 2

    def _beyond_known(
        self, failure: Failure, known: Mapping[str, Finding], probe: bool
    ) -> tuple[Failure, str | None]:
        """The finding that explains a failure, or else the failure without what those explain.

        Unless it may `probe`, a finding explains any failure that has its triggers.
        """
        if probe and failure.kind == Verdict.EXTREMAL:
            problem = Problem(self._runner, failure, self._max_ulp)
            failure = problem.failing(edits.with_non_finite_as(failure.case, 1)) or failure
        remaining = {id: old for id, old in known.items() if not old.cause or old.case.after}
        for id, old in remaining.items():
            if old.case.after:  # This worker has made such calls, whatever the case says.
                return failure, id
        while True:
            shared = {id: shared_triggers(failure, old) for id, old in remaining.items()}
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
        if self._runner.backend.compiles or failure.case.work > _PROBED_WORK:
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
