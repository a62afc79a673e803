"""Finding a call that gets a failing case right, and running the script that shows both."""

import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ulpfuzz.backends.base import Backend, Program, Unsupported
from ulpfuzz.checking import Failure, check, gist
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Trigger, features
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers.runner import Runner

from . import script
from .repro import Files
from .script import ACTUAL, Control, Script

_MOST_TRIES = 3
_CYCLE = 7
"""A prime, so that rows of the usual lengths still differ."""


def run_files(runner: Runner, files: Files, name: str, timeout: float) -> tuple[Verdict, str]:
    """Run the script `name` among its files, in a fresh process."""
    with tempfile.TemporaryDirectory() as folder:
        for own, content in files.items():
            Path(folder, own).write_bytes(content.encode() if isinstance(content, str) else content)
        verdict, printed = runner.run_script(Path(folder, name), timeout)
    return verdict, printed.replace(folder + os.sep, "")


def _program(runner: Runner, backend: Backend, case: Case | None, route: str) -> Program | None:
    with suppress(Unsupported):
        return next(backend.programs(case, route, runner.description), None) if case else None
    return None


def _paths(
    runner: Runner, failure: Failure, triggers: tuple[Trigger, ...]
) -> Iterator[tuple[str, Backend, Program | None]]:
    """Changes that keep the right result, from the one that says most about the fault."""
    backend, case, ran = runner.backend, failure.case, failure.outcome.execution
    assert ran.program is not None
    for feature in features(case):
        layout, storage = (feature.trigger.name.endswith(own) for own in ("layout", ".storage"))
        if (layout or storage) and feature.trigger in triggers:
            label = f"{'contiguous' if layout else 'dense'} {feature.subject}"
            yield label, backend, _program(runner, backend, feature.undone(), ran.route)
    for own in backend.controls(ran.route, [trigger.name for trigger in triggers]):
        yield own.label, own.settings, _program(runner, own.writer, case, own.route)
    needs_its_dtype = any(trigger.name == "dtype" for trigger in triggers)
    # Another dtype may corrupt the heap as much, and go unnoticed.
    if DTYPES[case.dtype].floating and (needs_its_dtype or failure.kind != Verdict.CRASH):
        for dtype in ("float64", "float32"):
            wider = DTYPES[dtype].precision > DTYPES[case.dtype].precision
            if wider or (dtype == "float32" and needs_its_dtype):
                yield dtype, backend, _in_dtype(runner, failure, dtype)


def _in_dtype(runner: Runner, failure: Failure, dtype: str) -> Program | None:
    writer, route = runner.backend.plain(failure.outcome.execution.route)
    return _program(runner, writer, edits.with_dtype(failure.case, dtype), route)


def _candidates(
    runner: Runner, failure: Failure, triggers: tuple[Trigger, ...]
) -> Iterator[list[Control]]:
    for label, backend, program in _paths(runner, failure, triggers):
        if program is None or not script.is_short(program) or failure.output not in program.source:
            continue
        controls = [Control(label, backend, program)]
        if label == "eager" and backend.wants_baseline and failure.comparison.worst:
            floating = DTYPES[failure.case.dtype].floating and failure.case.dtype != "float64"
            if floating and (baseline := _in_dtype(runner, failure, "float64")):
                yield [*controls, Control("float64", backend, baseline)]
        yield controls


def _run(runner: Runner, failure: Failure, text: str, labels: tuple[str, ...]) -> Script | None:
    """The script, if it shows the fault, and its calls with these labels are right."""
    timeout = runner.timeout(failure.case) * (1 + len(labels)) + 30
    verdict, printed = run_files(runner, {"bug.py": text}, "bug.py", timeout)
    if verdict != (failure.outcome.execution.verdict or Verdict.PASS):
        return None
    if verdict == Verdict.CRASH:
        printed = f"(the process {printed})"
        if labels:  # What the controls had printed died with it.
            controls = "".join(text.partition(f"print('{labels[0]}:'")[:2])
            controls += text[len(controls) :].partition("\n")[0]
            printed = run_files(runner, {"bug.py": controls}, "bug.py", timeout)[1] + printed
    elif verdict == Verdict.ERROR:
        message = gist(failure.comparison.problem.partition(": ")[2].partition("\n")[0])
        if not any(message[:40] in gist(line) for line in printed.split("\n")):
            return None
    elif script.is_right(failure, printed, ACTUAL) is not False:
        return None
    right = all(script.is_right(failure, printed, label) for label in labels)
    varies = script.prints_another(failure, printed)
    return Script(text, printed, labels, varies=varies) if right else None


def _on_few_numbers(runner: Runner, failure: Failure) -> Failure | None:
    """The same failure on values that a script can spell out, where it does not need its own."""
    case, ran = failure.case, failure.outcome.execution
    if ran.program and script.is_short(ran.program):
        return failure
    long = {name: t for name, t in case.tensors.items() if t.size > script.MOST_NUMBERS}
    cycled = edits.with_numbers(case, {k: edits.numbers(t)[:_CYCLE] for k, t in long.items()})
    for outcome in check(runner, Judge(replace(cycled, route=ran.route or None))) if cycled else ():
        again, program = Failure(outcome, failure.output), outcome.execution.program
        if again.kind == failure.comparison.judged and program and script.is_short(program):
            return again
    return None


def _damage(runner: Runner, failure: Failure) -> Script | None:
    program = failure.outcome.execution.program
    if not (program and script.is_short(program)) or failure.case.of_kernel:
        return None
    if (text := script.watched(runner.backend, failure)) is None:
        return None
    verdict, printed = run_files(
        runner, {"bug.py": text}, "bug.py", runner.timeout(failure.case) + 30
    )
    seen = verdict == Verdict.PASS and re.search(rf"^{ACTUAL}: \[.+\]$", printed, re.MULTILINE)
    return Script(text, printed) if seen else None


def shown(
    runner: Runner, failure: Failure, triggers: tuple[Trigger, ...], thorough: bool
) -> Script | None:
    """A script that has been seen to show the failure, with a control if one is right.

    If `thorough`, the backend's settings are left out where that changes nothing.
    """
    if failure.kind == Verdict.MEMORY:
        return _damage(runner, failure)
    if not script.can_show(failure) or (short := _on_few_numbers(runner, failure)) is None:
        return None
    found = _best(runner, script.whole_call(short), triggers, thorough)
    return found and replace(found, cycled=short is not failure)


def _best(
    runner: Runner, short: Failure, triggers: tuple[Trigger, ...], thorough: bool
) -> Script | None:
    backend = runner.backend
    candidates = itertools.islice(_candidates(runner, short, triggers), _MOST_TRIES)
    for controls in itertools.chain(candidates, [[]]) if short.case.repeats == 1 else ():
        labels = tuple(control.label for control in controls)
        if (found := _run(runner, short, script.written(backend, short, controls), labels)) is None:
            continue
        text = script.written(backend, short, controls, settings=False)
        switches = any(control.backend.prelude != backend.prelude for control in controls)
        spare = thorough and text != found.text and not (switches or backend.needs_its_settings)
        bare = _run(runner, short, text, labels) if spare else None
        same = bare and (short.kind == Verdict.ERROR or bare.printed == found.printed)
        return bare if same else found
    crashes = short.kind == Verdict.CRASH
    return _run(runner, short, script.looped(backend, short), ()) if crashes else None
