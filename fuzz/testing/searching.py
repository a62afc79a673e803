"""Searching around a kernel's example, in the caller's process."""

import itertools
import math
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from random import Random

from ulpfuzz.backends import gpu
from ulpfuzz.backends.own import compiling
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.checking import Failure, check, failures
from ulpfuzz.findings.evidence import as_finding
from ulpfuzz.findings.examining import Prior, examine
from ulpfuzz.generation.batch import Batch, Origin
from ulpfuzz.generation.kernels import KernelDraws
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.mismatch import case_lines
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.workers.inprocess import InProcess
from ulpfuzz.workers.keeper import OutOfTime

from . import plugin
from .coverage import Coverage, Fuzzed
from .mismatch import Mismatch, lines_of, mismatch
from .pasting import regression_test

_DEFAULT_SECONDS = 20
_SHRINK_SECONDS, _EXAMINING_SECONDS = 6, 40


def _batches(served: Served, runner: InProcess, seed: int) -> Iterator[Batch]:
    """The example comes first, if it lies within the constraints."""
    reference, subject = runner.references[served.name], served.subject
    with suppress(CaseError):
        example = edits.with_gradients(reference.case(subject.example, subject.default_params))
        yield Batch([example], Origin.GIVEN)
    draws = KernelDraws(reference)
    for number in itertools.count():
        yield draws.draw(Random(f"{seed}/{number}"))


def _explained(
    served: Served, runner: InProcess, failure: Failure, names: Mapping[str, object], owner: object
) -> Mismatch:
    runner.deadline = runner.clock() + _EXAMINING_SECONDS
    best, finding = failure, as_finding(runner, failure, None, shrunk=False)
    if gpu.is_device_error(failure.comparison.problem):  # Nothing can run on the device any more.
        return mismatch([failure.comparison.problem, *case_lines(best.case, (), [])], best, None)
    with suppress(OutOfTime):  # There is no fresh worker to confirm it in.
        if examined := examine(runner, failure, Prior(), None, _SHRINK_SECONDS, confirmed=True):
            best, finding = examined.problem.best, examined.finding
    runner.deadline, cause, triggers = math.inf, finding.cause, finding.triggers
    needs = [str(own) for own in triggers if own.axis != Axis.DATA and own.name != "gradients"]
    lines = lines_of(best, Judge(best.case, sampler=runner.sample), cause)
    lines += case_lines(best.case, finding.edges, needs)
    lines += ["", regression_test(served, best, names, owner)]
    return mismatch(lines, best, cause)


def search(
    served: Served,
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    names: Mapping[str, object],
    owner: object,
) -> Fuzzed:
    """`names` are the caller's variables, and `owner` is the `Kernel`, if there is one."""
    __tracebackhide__ = True
    for name, limit in (("seconds", seconds), ("cases", cases)):
        if limit is not None and not (isinstance(limit, int | float) and limit > 0):
            raise UsageError(f"{name}: found {limit!r}; expected a number above 0")
    seed = plugin.seed() if seed is None else seed
    coverage = Coverage(secrets.randbelow(10**9) if seed is None else seed)
    runner, result = InProcess(served), coverage.result
    plugin.note(served.name, result)
    end = runner.clock() + (seconds or (math.inf if cases else _DEFAULT_SECONDS))
    batches = itertools.islice(_batches(served, runner, result.seed), cases)
    with compiling.forgetting():
        for number, batch in enumerate(batches):
            (outcome,) = check(runner, Judge(batch.cases[0]))
            batch.on_result(outcome.verdict == Verdict.UNSUPPORTED)
            if outcome.verdict.failed:
                result.compared += 1
                error = runner.error if outcome.verdict == Verdict.ERROR else None
                found = _explained(served, runner, failures(outcome)[0], names, owner)
                found.add_note(f"# found with seed={result.seed}, in case {number + 1}")
                raise found from error
            coverage.count(outcome, batch.origin == Origin.GIVEN)
            if runner.clock() > end and coverage.settled:
                break
    coverage.require_all(served)
    return result
