"""The Python API: draw a case, check it, shrink it."""

import atexit
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from . import checking
from .backends import BUILT_IN
from .checking import Failure, gravest_of
from .files.settings import chosen, defined_here
from .findings.causes import diagnose
from .findings.examining import Prior, examine, reported
from .findings.severity import graded, may_be_regraded, severity
from .generation.stream import Stream
from .oracle.judge import Judge
from .oracle.verdict import Verdict
from .report import words
from .strategies.case import Case
from .strategies.errors import UsageError
from .workers.keeper import Limits
from .workers.runner import Runner
from .workers.starting import available

_workers = ExitStack()
atexit.register(_workers.close)
_started: dict[object, tuple[ExitStack, list[Runner]]] = {}

Backends = Sequence[str | PathLike[str]] | PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One backend's verdict on one case: the gravest over its routes and outputs."""

    case: Case
    backend: str
    verdict: Verdict
    output: str
    message: str
    error_ulps: float | None
    """Of the element that is furthest out, for its budget. None if no values were compared."""
    budget_ulps: float | None
    kernels: tuple[str, ...]
    storage: str | None
    """For sparse inputs, "sparse kernel" or "dense fallback"."""

    @property
    def failed(self) -> bool:
        """False for `advisory`."""
        return self.verdict.failed

    def __str__(self) -> str:
        return f"{self.backend} {self.case.op} {self.output}: {self.verdict}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class Shrunk(Result):
    """The result of the smallest case that still fails."""

    triggers: tuple[str, ...]
    repro: str
    """The text of a standalone script."""
    cause: str | None = None
    severity: str = "high"


def _runners(backends: Backends | None) -> list[Runner]:
    """Workers last from call to call. A kernel file gets new ones once its code changes."""
    listed = [backends] if isinstance(backends, str | PathLike) else backends or ()
    names = tuple(map(str, listed))
    files = [Path(name) for name in names if name not in BUILT_IN and Path(name).is_file()]
    choices = tuple(
        chosen(names, {} if {*names} <= {*BUILT_IN, *map(str, files)} else defined_here())
    )
    key = choices, tuple((file.resolve(), file.read_bytes()) for file in files)
    if key in _started and files and any(runner.outdated for runner in _started[key][1]):
        _started.pop(key)[0].close()
    if key not in _started:
        stack = _workers.enter_context(ExitStack())
        _started[key] = stack, stack.enter_context(available(choices, Limits()))
    return [
        runner for runner in _started[key][1] if backends is not None or runner.backend.accountable
    ]


def _valid(case: object) -> None:
    if not isinstance(case, Case):
        advice = "; read a file with load_case" * isinstance(case, str | PathLike)
        raise UsageError(f"case: found {type(case).__name__}; expected a Case{advice}")
    case.check_values()


def _result(runner: Runner, found: Failure) -> Result:
    run, worst = found.outcome.execution, found.comparison.worst
    return Result(
        case=found.case,
        backend=runner.backend.name,
        verdict=found.kind,
        output=found.output,
        message=words.failure_symptom(found),
        error_ulps=worst.error_ulps if worst else None,
        budget_ulps=worst.budget_ulps if worst else None,
        kernels=run.kernels,
        storage=(run.program and run.program.storage) or None,
    )


def _check(runner: Runner, judge: Judge) -> Failure:
    return gravest_of(checking.check(runner, judge))


def _graded(runner: Runner, found: Failure) -> Failure:
    for failure in filter(may_be_regraded, checking.failures(found.outcome)):
        if (own := graded(failure, diagnose(runner, failure))).kind.rank < found.kind.rank:
            return own
    return found


def draw_case(
    seed: int, ops: Sequence[str] | None = None, dtypes: Sequence[str] | None = None
) -> Case:
    """One random case. For many, use `ulpfuzz.strategies.cases()` under `@given`."""
    return Stream(seed, ops, dtypes).config(0)[0]


def check(
    case: Case, backends: Backends | None = None, *, max_ulp: float | None = None
) -> list[Result]:
    """Run a case on each backend (default: all that are here but `naive`), and judge it.

    Raises `UsageError` for an unknown backend, and `BackendMissing` for one that cannot run here.
    """
    _valid(case)
    judge = Judge(case, max_ulp)
    return [
        _result(runner, _graded(runner, _check(runner, judge))) for runner in _runners(backends)
    ]


def shrink(
    case: Case, backend: str | PathLike[str], *, max_ulp: float | None = None, seconds: float = 30
) -> Shrunk | None:
    """Shrink a case that fails on `backend`. None if it does not fail in a fresh worker."""
    _valid(case)
    (runner,) = _runners([backend])
    found = _check(runner, Judge(case, max_ulp))
    examined = examine(runner, found, Prior(), max_ulp, seconds) if found.kind.reported else None
    if examined is None or (finding := reported(examined, Prior(), ())) is None:
        return None
    problem, files = examined.problem, finding.files or {}
    return Shrunk(
        **vars(replace(_result(runner, problem.best), verdict=finding.kind)),
        triggers=tuple(trigger.key for trigger in finding.triggers),
        repro=str(files["repro.py"]),
        cause=finding.cause.name if finding.cause else None,
        severity=severity(finding).value,
    )
