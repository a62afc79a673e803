"""Judging one call of a kernel, on the caller's own tensors."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ulpfuzz.backends.own.calling import as_real
from ulpfuzz.backends.own.example import interface_of, on_example
from ulpfuzz.backends.own.program import output_count
from ulpfuzz.backends.own.serving import Served
from ulpfuzz.backends.own.tensors import for_reading
from ulpfuzz.checking import Failure, Outcome, check, failures, taken_together
from ulpfuzz.findings.causes import diagnose
from ulpfuzz.findings.causes.cause import Cause
from ulpfuzz.findings.causes.evident import evident
from ulpfuzz.findings.examining import shrunk
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report.mismatch import eager_lines, unjudged_text
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError, UsageError
from ulpfuzz.strategies.graph import digest
from ulpfuzz.strategies.tensor import Tensor
from ulpfuzz.workers.inprocess import InProcess, attempt
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import Runner

from .mismatch import lines_of, mismatch

_SHRINK_SECONDS, _DIAGNOSIS_SECONDS = 2, 8
_LONGEST = 321
"""A large case is cut to this before it is diagnosed: beyond most blocks, and with a tail."""
_LARGE = 1 << 20
_FEW_ROWS = 16
"""Typical error needs its long sums, so there only the other dimensions are cut."""
_PERIOD = 1_000_003
"""A prime, so that it is no multiple of a row, a block or a stride."""


def _laid_out_as(given: torch.Tensor, values: Tensor) -> Tensor:
    with suppress(CaseError):  # A case cannot hold axes that overlap.
        if not given.is_contiguous():
            return replace(values, strides=tuple(given.stride()))
    return values


def _repeating(seed: Tensor) -> Tensor:
    """Drawing all the values of a very large gradient would take as long as a kernel does."""
    if seed.size <= _PERIOD:
        return seed
    return replace(seed, data=replace(seed, shape=(_PERIOD,)).array)


def _case(served: Served, grad_outputs: Sequence[Any] | None) -> Case:
    subject = served.subject
    inputs = {k: _laid_out_as(subject.tensors[k], t) for k, t in subject.example.items()}
    params = subject.default_params
    graph = replace(
        on_example(subject).graph,
        interface=interface_of(subject),
        traced_on=digest(inputs.values(), params),
    )
    case = edits.with_gradients(Case(served.name, inputs, params, graph=graph))
    if grad_outputs is None:
        return case.with_tensors({k: _repeating(case.tensors[k]) for k in case.cotangents.values()})
    outputs = [name for name in case.outputs if name in case.cotangents]
    given = [grad_outputs] if isinstance(grad_outputs, torch.Tensor) else list(grad_outputs)
    given = [as_real(seed) if isinstance(seed, torch.Tensor) else seed for seed in given]
    shapes = [list(case.outputs[name].shape) for name in outputs]
    if [list(getattr(seed, "shape", [None])) for seed in given] != shapes:
        raise UsageError(f"grad_outputs: expected a tensor of each of the shapes {shapes}")
    pairs = zip(outputs, given, strict=True)
    return case.with_tensors(
        {case.cotangents[k]: Tensor.of(t, case.outputs[k].dtype) for k, t in pairs}
    )


def _seeds(case: Case) -> dict[str, torch.Tensor]:
    return {output: for_reading(case.tensors[name]) for output, name in case.cotangents.items()}


def _cause(served: Served, failure: Failure) -> Cause | None:
    """By calling the kernel on other sizes and values, for a few seconds at most."""
    with suppress(UsageError, OutOfTime):
        runner = InProcess(served)
        runner.deadline = runner.clock() + _DIAGNOSIS_SECONDS
        case = runner.current(failure.case)
        if case.work > _LARGE and failure.comparison.ensemble:
            case = edits.with_fewer_outputs(case, _FEW_ROWS) or case
        elif case.work > _LARGE:
            case = edits.within(case, _LONGEST) or case
        again = Failure(check(runner, Judge(case))[0], failure.output)
        if again.kind.failed and again.comparison.worst:
            found = diagnose(runner, again)
            if found.cause is None:
                found = shrunk(Problem(runner, again, None), found, _SHRINK_SECONDS)[1]
            return found.cause
    return None


def _require_a_verdict(served: Served, outcome: Outcome) -> None:
    served.subject.require_namesakes()
    if not any(values.size for values, _ in outcome.execution.outputs.values()):
        raise UsageError("nothing could be judged: every output is empty")
    if outcome.of(outcome.output).unjudged:
        raise UsageError(unjudged_text(outcome, served.why_in_doubt(outcome.case)))
    if outcome.verdict == Verdict.UNDECIDED:
        raise UsageError("nothing could be judged: on these inputs, the reference is undefined")
    for name in outcome.comparisons:
        for line in eager_lines(Failure(outcome, name)):
            warnings.warn(f"{line}, and the kernel is at most twice as far off", stacklevel=5)


def match(served: Served, grad_outputs: Sequence[Any] | None) -> None:
    __tracebackhide__ = True
    subject, case = served.subject, _case(served, grad_outputs)
    arguments = subject.tensors, case.params, output_count(case), _seeds(case)
    run, error = attempt(lambda: served.run(*arguments))
    if run.verdict == Verdict.UNSUPPORTED:
        raise UsageError(f"the kernel refused its arguments: {run.message}") from error
    judge, missing = Judge(case, sampler=served.sample), served.missing_gradients
    names = [name for name in case.outputs if name in run.outputs]
    found = {name: judge.compare(name, *run.outputs[name], frozenset(), False) for name in names}

    def rerun() -> tuple[Runner, Case]:
        runner = InProcess(served)
        return runner, runner.current(case)

    for name in names:
        if found[name].verdict.within_budget and not any(c.verdict.failed for c in found.values()):
            with suppress(UsageError):  # The reference may take no other values.
                found[name] = taken_together(rerun, judge, run, name, frozenset()) or found[name]
    outcome = Outcome(case, run, found)
    if not outcome.verdict.failed:
        _require_a_verdict(served, outcome)
        return
    outcome = replace(outcome, execution=run.widened())
    first = failures(outcome)[0]
    cause = evident(first.comparison) or (_cause(served, first) if first.comparison.worst else None)
    lines = lines_of(first, judge, cause)
    for name in (
        name for name in names if name != first.output and outcome.of(name).verdict.failed
    ):
        lines += lines_of(Failure(outcome, name), judge)
    if first.output.startswith("grad_"):
        lines += missing
    raise mismatch(lines, first, cause) from (error if run.verdict == Verdict.ERROR else None)
