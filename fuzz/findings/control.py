"""Finding a call that gets a failing case right, and running the script that shows both."""

import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Backend, Program, Unsupported
from ulpfuzz.backends.pytorch.backend import PyTorch
from ulpfuzz.checking import Failure, check, gist
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.shrinking.features import Axis, Trigger, features
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.workers.runner import Runner

from . import inlining, script
from .repro import Files
from .script import ACTUAL, Control, Script

_MOST_TRIES = 3
_CYCLE = 7
"""A prime, so that rows of the usual lengths still differ."""
_ROUTES = {
    "dense": "without to_mkldnn()",
    "to_mkldnn": "with to_mkldnn()",
    "inputs": "weights as inputs",
    "constants": "weights as initializers",
}
_VARIANTS = {"jit": "eager", "optimiser": "not optimised"}
"""Those that a script can switch to halfway. An instruction set is chosen once in a process."""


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
    if backend.contrast and (switched := _VARIANTS.get(backend.contrast[0])):
        if any(trigger.axis == Axis.VARIANT for trigger in triggers):
            variant = BUILT_IN[backend.contrast[1]]
            yield switched, variant, _program(runner, variant, case, ran.route)
    for route in backend.routes:
        # PyTorch has its own kernel for what it does not hand to a library.
        writer = PyTorch(backend.name) if isinstance(backend, PyTorch) else backend
        plain = writer is not backend and route == "dense" and backend.name.startswith("mkldnn")
        if route != ran.route and (plain or any(t.name == "route" for t in triggers)):
            program = _program(runner, writer if plain else backend, case, route)
            yield _ROUTES.get(route, "the usual call"), backend, program
    if isinstance(backend, PyTorch) and backend.compiles:
        yield "eager", backend, _eager(ran.program)
    for dtype in ("float64", "float32") if DTYPES[case.dtype].floating else ():
        if DTYPES[dtype].precision > DTYPES[case.dtype].precision:
            yield dtype, backend, _wider(runner, failure, dtype)


def _eager(program: Program) -> Program:
    return replace(program, source=inlining.undecorated(program.source))


def _wider(runner: Runner, failure: Failure, dtype: str) -> Program | None:
    backend, wide = runner.backend, edits.with_dtype(failure.case, dtype)
    if isinstance(backend, PyTorch):  # Its libraries and its compiler are left out.
        writer = PyTorch(backend.name)
        writer.device, writer.has_sparse_kernels = backend.device, backend.has_sparse_kernels
        return _program(runner, writer, wide, "")
    return _program(runner, backend, wide, failure.outcome.execution.route)


def _candidates(
    runner: Runner, failure: Failure, triggers: tuple[Trigger, ...]
) -> Iterator[list[Control]]:
    for label, backend, program in _paths(runner, failure, triggers):
        if program is None or not script.is_short(program) or failure.output not in program.source:
            continue
        controls = [Control(label, backend, program)]
        # The tracker of `torch.compile` asks fuzzers for a baseline in float64.
        if label == "eager" and isinstance(backend, PyTorch) and failure.comparison.worst:
            floating = DTYPES[failure.case.dtype].floating and failure.case.dtype != "float64"
            if floating and (baseline := _wider(runner, failure, "float64")):
                yield [*controls, Control("float64", backend, baseline)]
        yield controls


def _run(
    runner: Runner, failure: Failure, controls: list[Control], settings: bool = True
) -> Script | None:
    """The script, if it shows the fault and its controls are right."""
    text = script.written(runner.backend, failure, controls, settings)
    timeout = runner.timeout(failure.case) * (1 + len(controls)) + 30
    verdict, printed = run_files(runner, {"bug.py": text}, "bug.py", timeout)
    if verdict != (failure.outcome.execution.verdict or Verdict.PASS):
        return None
    if verdict == Verdict.CRASH and controls:  # What it had printed died with it.
        head = text.rpartition("\n\n")[0]
        printed = run_files(runner, {"bug.py": head}, "bug.py", timeout)[1] + f"({printed})"
    elif verdict == Verdict.CRASH:
        printed = f"({printed})"
    elif verdict == Verdict.ERROR:
        if gist(failure.comparison.problem.partition(": ")[2])[:40] not in " ".join(
            map(gist, printed.split("\n"))
        ):
            return None
    elif script.is_right(failure, printed, ACTUAL) is not False:
        return None
    labels = tuple(control.label for control in controls)
    right = all(script.is_right(failure, printed, label) for label in labels)
    return Script(text, printed, labels) if right else None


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


def shown(
    runner: Runner, failure: Failure, triggers: tuple[Trigger, ...], thorough: bool
) -> Script | None:
    """A script that has been seen to show the failure, with a control if one is right.

    If `thorough`, the backend's settings are left out where that changes nothing.
    """
    if not script.can_show(failure) or (short := _on_few_numbers(runner, failure)) is None:
        return None
    candidates = itertools.islice(_candidates(runner, short, triggers), _MOST_TRIES)
    for controls in itertools.chain(candidates, [[]]):
        if found := _run(runner, short, controls):
            spare = (
                thorough and script.written(runner.backend, short, controls, False) != found.text
            )
            bare = _run(runner, short, controls, settings=False) if spare else None
            same = bare and (short.kind == Verdict.ERROR or bare.printed == found.printed)
            return bare if same else found
    return None
