"""The Python API: draw a case, check it, shrink it."""

import atexit
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from . import checking
from .backends import BUILT_IN
from .checking import Failure, gravest_of
from .findings import evidence
from .generation.stream import Stream
from .oracle.judge import Judge
from .oracle.verdict import Verdict
from .report import words
from .shrinking import shrinker as shrinking
from .shrinking.problem import Problem
from .strategies.case import Case
from .workers.runner import Limits, Runner
from .workers.starting import available

_workers = ExitStack()
atexit.register(_workers.close)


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
        return self.verdict.failed

    def __str__(self) -> str:
        return f"{self.backend} {self.case.op} {self.output}: {self.verdict}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class Shrunk(Result):
    """The result of the smallest case that still fails."""

    triggers: tuple[str, ...]
    repro: str
    """The text of a standalone script."""


@cache
def _started(backends: tuple[str, ...], stamps: tuple[object, ...]) -> list[Runner]:
    return _workers.enter_context(available(backends, Limits()))


def _runners(backends: Sequence[str] | None) -> list[Runner]:
    """Workers last from call to call. A kernel file that has changed gets new ones."""
    if backends is None:
        return [runner for runner in _started((), ()) if runner.backend.accountable]
    names = tuple(map(str, [backends] if isinstance(backends, str) else backends))
    files = [Path(name) for name in names if name not in BUILT_IN and Path(name).is_file()]
    return _started(names, tuple((file.resolve(), file.read_bytes()) for file in files))


def _result(runner: Runner, found: Failure) -> Result:
    run, worst, output = (
        found.outcome.execution,
        found.comparison.worst,
        found.case.outputs.get(found.output),
    )
    return Result(
        case=found.case,
        backend=runner.backend.name,
        verdict=found.kind,
        output=found.output,
        message=words.symptom(found.comparison, output.dtype if output else found.case.dtype),
        error_ulps=worst.error_ulps if worst else None,
        budget_ulps=worst.budget_ulps if worst else None,
        kernels=run.kernels,
        storage=(run.program and run.program.storage) or None,
    )


def _check(runner: Runner, judge: Judge) -> Failure:
    return gravest_of(checking.check(runner, judge))


def draw_case(
    seed: int, ops: Sequence[str] | None = None, dtypes: Sequence[str] | None = None
) -> Case:
    """One random case. For many, use `ulpfuzz.strategies.cases()` under `@given`."""
    return Stream(seed, ops, dtypes).config(0)[0]


def check(
    case: Case, backends: Sequence[str] | None = None, *, max_ulp: float | None = None
) -> list[Result]:
    """Run a case on each backend (default: all that are here but `naive`), and judge it.

    Raises `UsageError` for an unknown backend, and `BackendMissing` for one that cannot run here.
    """
    case.check_values()
    judge = Judge(case, max_ulp)
    return [_result(runner, _check(runner, judge)) for runner in _runners(backends)]


def shrink(
    case: Case, backend: str, *, max_ulp: float | None = None, seconds: float = 30
) -> Shrunk | None:
    """Shrink a case that fails on `backend`. None if it does not fail in a fresh worker."""
    case.check_values()
    (runner,) = _runners([backend])
    found = _check(runner, Judge(case, max_ulp))
    if not found.kind.failed or not (confirmed := evidence.confirm(runner, found, max_ulp)):
        return None
    problem = Problem(runner, confirmed, max_ulp)
    with evidence.impatient(runner, confirmed):
        finding = evidence.describe(problem, shrinking.shrink(problem, seconds))
    finding = evidence.with_variants(problem, finding)
    files = evidence.with_repro(runner, finding, problem.best).files or {}
    triggers = tuple(trigger.key for trigger in finding.triggers)
    return Shrunk(
        **vars(_result(runner, problem.best)), triggers=triggers, repro=str(files["repro.py"])
    )
