"""Searching around a kernel's example, in the caller's process."""

import itertools
import math
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from ulpfuzz.backends.own.example import default_params
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.campaign.tally import refusal_reason
from ulpfuzz.checking import Failure, check, failures
from ulpfuzz.findings.causes import Diagnosis, diagnose
from ulpfuzz.findings.examining import diagnosed_and_shrunk
from ulpfuzz.findings.triggers import find_triggers
from ulpfuzz.generation.batch import Batch
from ulpfuzz.generation.kernels import KernelDraws
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.mismatch import case_lines
from ulpfuzz.shrinking.edges import edges
from ulpfuzz.shrinking.features import Axis
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.workers.inprocess import InProcess
from ulpfuzz.workers.runner import OutOfTime

from .mismatch import Mismatch, lines_of, mismatch
from .pasting import regression_test

_DEFAULT_SECONDS = 20
_SHRINK_SECONDS, _DIAGNOSIS_SECONDS = 6, 8


@dataclass
class Fuzzed:
    """What a search that found nothing has covered."""

    seed: int
    compared: int = 0
    unsupported: int = 0
    """The cases that the kernel refused."""
    undecided: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """How often it gave each message."""


def _batches(served: Served, runner: InProcess, seed: int) -> Iterator[Batch]:
    """The example comes first, if it lies within the constraints."""
    reference, subject = runner.references[served.name], served.subject
    with suppress(CaseError):
        yield Batch(
            [edits.with_gradients(reference.case(subject.example, default_params(subject)))]
        )
    draws = KernelDraws(reference)
    for number in itertools.count():
        yield draws.draw(Random(f"{seed}/{number}"))


def _explained(
    served: Served, runner: InProcess, failure: Failure, names: Mapping[str, object], owner: object
) -> Mismatch:
    diagnosis = Diagnosis()
    runner.deadline = runner.clock() + _DIAGNOSIS_SECONDS
    with suppress(OutOfTime):
        diagnosis = diagnose(runner, failure)
    runner.deadline = runner.clock() + _SHRINK_SECONDS + _DIAGNOSIS_SECONDS
    problem, diagnosis, _ = diagnosed_and_shrunk(runner, failure, diagnosis, None, _SHRINK_SECONDS)
    runner.deadline, best = math.inf, problem.best
    found = edges(problem)
    triggers = (t for t in find_triggers(problem) if t.axis != Axis.DATA and t.name != "gradients")
    lines = lines_of(best, Judge(best.case), diagnosis.cause)
    lines += case_lines(best.case, found, [str(trigger) for trigger in triggers])
    lines += ["", regression_test(served, best.case, names, owner)]
    return mismatch(lines, best, diagnosis.cause)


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
    runner, result = InProcess(served), Fuzzed(secrets.randbelow(10**9) if seed is None else seed)
    end = runner.clock() + (seconds or (math.inf if cases else _DEFAULT_SECONDS))
    for number, batch in enumerate(itertools.islice(_batches(served, runner, result.seed), cases)):
        (outcome,) = check(runner, Judge(batch.cases[0]))
        batch.on_result(outcome.verdict == Verdict.UNSUPPORTED)
        if outcome.verdict.failed:
            error = runner.error if outcome.verdict == Verdict.ERROR else None
            found = _explained(served, runner, failures(outcome)[0], names, owner)
            found.add_note(f"# found with seed={result.seed}, in case {number + 1}")
            raise found from error
        if outcome.verdict == Verdict.UNSUPPORTED:
            result.unsupported += 1
            result.refusals[refusal_reason(outcome.execution.message)] += 1
        result.compared += outcome.verdict == Verdict.PASS
        result.undecided += outcome.verdict == Verdict.UNDECIDED
        if number and runner.clock() > end:
            break
    if not result.compared:
        why = "".join(f": {reason}" for reason, _ in result.refusals.most_common(1))
        counts = (
            f"{result.undecided} cases were undecided, and the kernel refused {result.unsupported}"
        )
        raise UsageError(f"nothing was compared: {counts}{why}")
    return result
