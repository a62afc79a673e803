"""What stands behind a finding: a repro that was run, a short script, and the other backends."""

import os
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ulpfuzz.backends.base import Unsupported
from ulpfuzz.checking import Failure, Outcome, check, failures
from ulpfuzz.checking.batches import Rows
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Trigger
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.keeper import OutOfTime
from ulpfuzz.workers.runner import SLOW_COMPILER, Runner

from .causes import LOW
from .confirming import FLAKY_REPEATS, impatient
from .control import run_files, shown
from .effect import at_larger_size
from .finding import Finding, Witness
from .harm import suspected_harm
from .inheriting import with_base
from .known import release_of
from .repro import Files, repro_files
from .script import plain_script
from .severity import severity
from .standard import in_the_standard
from .triggers import variant_triggers

MACHINE = "ULPFUZZ_MACHINE"
"""The environment variable that names this machine in findings, in place of its host name."""
TOO_LARGE_TO_FLIP = 1 << 23
_TOO_LARGE_TO_SHOW = 1 << 20
_MOST_PRINTED = 20_000


def with_evidence(problem: Problem, finding: Finding, others: Sequence[Runner]) -> Finding:
    """All that a report shows of a finding, beside what examining it has found."""
    runner, failure = problem.runner, problem.best
    # The mildest findings are too many to compile further programs for each.
    example = bool(finding.searched or not finding.cause)
    mild = not example or severity(finding) == LOW
    brief = not example or (mild and runner.backend.compiles)
    if not brief:
        finding = with_variants(problem, finding)
    if not (brief or finding.base):
        finding = with_base(runner, finding, failure, compiling=True)
    finding = for_its_draft(runner, with_repro(runner, finding, failure), failure, mild, brief)
    if not example:
        return with_quick_context(runner, others, finding, problem.max_ulp)
    witnesses = [own for own in others if not mild or own.backend.slowness < SLOW_COMPILER]
    return with_context(runner, witnesses, finding, Judge(problem.case, problem.max_ulp))


def with_variants(problem: Problem, finding: Finding) -> Finding:
    with suppress(OutOfTime), impatient(problem.runner, problem.best):
        if finding.searched and not finding.keys(Axis.VARIANT):
            return replace(finding, triggers=finding.triggers + variant_triggers(problem))
    return finding


def as_finding(
    runner: Runner,
    failure: Failure,
    triggers: tuple[Trigger, ...] | None,
    shrunk: bool,
    scripted: bool = True,
) -> Finding:
    execution = failure.outcome.execution
    assert execution.program is not None
    small = failure.case.work < _TOO_LARGE_TO_SHOW
    return Finding(
        runner.backend.name,
        runner.description.version,
        replace(failure.case, network="") if failure.case.network else failure.case,
        failure.output,
        failure.comparison,
        triggers or (),
        execution.kernels,
        execution.route,
        execution.program.storage,
        execution.program.composed,
        shrunk,
        searched=triggers is not None,
        log=tuple(execution.log),
        wording=runner.backend.draft_wording,
        env=runner.backend.env,
        machine=os.environ.get(MACHINE) or platform.node(),
        script=plain_script(runner.backend, failure) if small and scripted else None,
    )


def as_it_stands(runner: Runner, failure: Failure, base: str = "") -> Finding:
    """For a failure that there may be no time to examine. `repro_writer` gives its files."""
    return replace(
        as_finding(runner, failure, None, shrunk=False, scripted=False),
        examined=False,
        base=base,
        harm=suspected_harm(failure, runner.traits),
    )


def repro_writer(runner: Runner, failure: Failure, guarded: bool = False) -> Callable[[], Files]:
    """It needs no worker, so it can be sent to the manager, which calls few of them."""
    case, ran = failure.case, failure.outcome.execution
    assert ran.program is not None
    programs = runner.backend.programs(case, ran.route, runner.description)
    program = next(p for p in programs if p.source == ran.program.source)
    timeout = runner.timeout(case)
    earlier = []
    for call in case.after:
        with suppress(Unsupported, StopIteration):
            offered = runner.backend.programs(call, runner.routes(call)[0], runner.description)
            earlier.append((next(iter(offered)), call.repeats))
    alone = None
    if failure.comparison.rows:
        rows = Rows.of(runner, case, ran.route)
        if row := rows and rows.first(failure.comparison.rows):
            alone = next(runner.backend.programs(row, ran.route, runner.description))
    bare = Outcome(case, Execution(ran.route), {failure.output: failure.comparison})
    failure = Failure(bare, failure.output)
    if runner.backend.shares_programs(case):
        # Thousands of failures may wait, so they keep their recipes, and not what those expand to.
        program = program.without_values_of(case)
    return partial(repro_files, runner.backend, program, failure, timeout, earlier, alone, guarded)


def with_repro(
    runner: Runner, finding: Finding, failure: Failure, guarded: bool = False
) -> Finding:
    """Write the repro, and run it in a fresh process."""
    case, ran = failure.case, failure.outcome.execution
    guarded |= bool(finding.cause and finding.cause.name == "unwritten_output")
    files, timeout = repro_writer(runner, failure, guarded)(), runner.timeout(case)
    verdict, printed = Verdict.PASS, ""
    with suppress(OutOfTime):
        verdict, printed = run_files(runner, files, "repro.py", timeout * case.repeats + 30)
    # A hung repro ends itself abruptly, and a `Kernel` raises if memory was touched.
    ending = {Verdict.HANG: Verdict.CRASH, Verdict.MEMORY: Verdict.ERROR}
    wanted = ending.get(ran.verdict, ran.verdict) if ran.verdict else Verdict.WRONG
    # It may read what a worker has put around its inputs, or in new memory.
    retry = verdict != wanted and not guarded and failure.comparison.worst
    if retry and (watched := with_repro(runner, finding, failure, guarded=True)).reproduced:
        return watched
    if verdict != wanted and finding.kind == Verdict.CRASH and case.repeats == 1:
        # Whether corrupt memory is noticed depends on the heap, which differs in a script.
        case = replace(case, repeats=FLAKY_REPEATS)
        looped = Failure(replace(failure.outcome, case=case), failure.output)
        return with_repro(runner, replace(finding, case=case), looped)
    printed = f"(the process {printed})" if verdict == Verdict.CRASH else printed
    printed = printed[-_MOST_PRINTED:] if verdict == wanted else ""
    return replace(finding, files=files, reproduced=verdict == wanted, printed=printed)


def with_tracker(runner: Runner, finding: Finding, failure: Failure) -> Finding:
    with suppress(OutOfTime):
        small = failure.case.work < _TOO_LARGE_TO_SHOW
        if small and in_the_standard(runner, failure, finding.cause):
            return replace(finding, in_the_standard=True)
    return finding


def for_its_draft(
    runner: Runner, finding: Finding, failure: Failure, mild: bool, brief: bool
) -> Finding:
    """Add a short script that was run, and the effect at a larger size.

    The `mild` findings are too many to grow a program for each, and a `brief` one gets neither.
    """
    backend, finding = runner.backend, with_tracker(runner, finding, failure)
    if failure.case.work >= _TOO_LARGE_TO_SHOW:
        return replace(finding, script=None)
    if brief:
        return finding
    with suppress(OutOfTime):
        thorough = not (mild or backend.compiles)
        finding = replace(finding, script=shown(runner, failure, finding.triggers, thorough))
        special = any(trigger.name == "non-finite" for trigger in finding.triggers)
        if not (mild or special) and backend.slowness < SLOW_COMPILER:
            finding = replace(finding, effect=at_larger_size(runner, failure, finding.cause))
    return finding


def _failing(runner: Runner, outcomes: Sequence[Outcome]) -> list[tuple[str, str, Verdict]]:
    found = (own for outcome in outcomes for own in failures(outcome))
    return [(runner.backend.name, own.output, own.kind) for own in found]


def _witness(other: Runner, outcomes: Sequence[Outcome], finding: Finding) -> Witness:
    seen = min((Failure(own, finding.output) for own in outcomes), key=lambda own: own.kind.rank)
    values = []
    if seen.comparison.worst:
        indices = [element.index for element in finding.comparison.samples]
        values = seen.outcome.execution.outputs[finding.output][0].flat[indices].tolist()
    program, backend = seen.outcome.execution.program, other.backend
    native = bool(
        program and not program.composed and backend.accountable and backend.wording.trackers
    )
    return Witness(backend.name, other.description.version, seen.kind, tuple(values), native)


def with_context(
    runner: Runner, others: Sequence[Runner], finding: Finding, judge: Judge
) -> Finding:
    """Add where the error lies, what else fails on the case, and the environment."""
    output, witnesses, failing = finding.output, [], []
    with suppress(OutOfTime):
        finding = replace(finding, environment=runner.environment)
        if finding.case.size >= TOO_LARGE_TO_FLIP:
            return finding
        outcomes = check(runner, judge) if finding.comparison.samples else []
        failing += [own for own in _failing(runner, outcomes) if own[1] != output]
        for run in (outcome.execution for outcome in outcomes):
            if run.route == finding.route and output in run.outputs:
                grid = judge.error_map(output, run.outputs[output][0], runner.traits)
                finding = replace(finding, error_map=tuple(map(tuple, grid.tolist())))
        for other in others:
            witnesses.append(_witness(other, outcomes := check(other, judge), finding))
            failing += _failing(other, outcomes) if other.backend.accountable else []
    ran = tuple(own for own in witnesses if own.verdict != Verdict.UNSUPPORTED)
    return replace(finding, witnesses=ran, also_fails=tuple(dict.fromkeys(map(" ".join, failing))))


def with_quick_context(
    runner: Runner, others: Sequence[Runner], finding: Finding, max_ulp: float | None
) -> Finding:
    """For a case that is not shrunk. There are too many of those to compile each."""
    spared = {own: release_of(own.description.version) for own in others if own.backend.compiles}
    eager = [own for own in others if not spared.get(own)]
    untried = (f"{own.backend.name} {release}" for own, release in spared.items() if release)
    finding = replace(finding, untried=tuple(untried))
    return with_context(runner, eager, finding, Judge(finding.case, max_ulp))
