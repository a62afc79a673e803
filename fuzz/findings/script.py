"""The short script of a draft: the worker's program, written out flat beside its controls."""

import ast
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ulpfuzz.backends.base import Backend, Program
from ulpfuzz.checking import Failure
from ulpfuzz.oracle.verdict import Element, Verdict

from . import inlining
from .literals import literal, numbers_in

ACTUAL = "actual"
MOST_NUMBERS = 128
"""Of one input, after which it must repeat."""
_PRINTED_WHOLE = 6
_NUMBER = re.compile(r"-?(?:nan|inf|\d[\d.]*(?:e[+-]?\d+)?)")
_SHORTER = (
    (r"torch\.tensor\(np\.array\(([^()]*), '\w+'\), dtype=", r"torch.tensor(\1, dtype="),
    (r"torch\.tensor\(np\.(full|zeros)\(([^()]*), '\w+'\), dtype=", r"torch.\1(\2, dtype="),
    (r"torch\.tensor\(np\.array\((\[[^()]*\]), '(?:int64|float32)'\)\)", r"torch.tensor(\1)"),
    (r"(torch\.(?:tensor|full)\([^()]*\.[^()]*), dtype=torch\.float32\)", r"\1)"),
)
"""A tensor that is built from a list needs no array in between, nor its default dtype."""
_CRASH_LOOPS = 100
_EARLY = ("os.environ.update(", "sys.modules[")


@dataclass(frozen=True)
class Script:
    text: str
    printed: str | None = None
    """What it printed in a fresh process, with any traceback. None if it was not run."""
    controls: tuple[str, ...] = ()
    """The labels of the calls in it that give the right result."""
    cycled: bool = False
    """Whether it repeats a few values in place of the case's own."""
    varies: bool = False
    """Whether it printed another wrong value than the worker gave."""


@dataclass(frozen=True)
class Control:
    """The same mathematics by another path through the framework."""

    label: str
    backend: Backend
    program: Program


def is_short(program: Program) -> bool:
    return all(numbers_in(array) <= MOST_NUMBERS for array in program.arguments.values())


def can_show(failure: Failure) -> bool:
    """Whether one call shows it. A hang, or a fault that needs many calls, is left to the repro."""
    case, program = failure.case, failure.outcome.execution.program
    single = not case.after and failure.kind != Verdict.HANG
    single = single and (case.repeats == 1 or failure.kind == Verdict.CRASH)
    made = failure.output in case.outputs and not failure.comparison.problem.startswith("returned")
    plain = not failure.comparison.ensemble and failure.kind not in (
        Verdict.MEMORY,
        Verdict.NONDETERMINISTIC,
    )
    return single and made and plain and program is not None and "def run(" in program.source


def whole_call(failure: Failure) -> Failure:
    """An exception or a crash may come from the backward pass, which only a gradient needs."""
    ran = failure.outcome.execution
    if ran.verdict is None or ran.program is None or "grad_output" not in ran.program.arguments:
        return failure
    return Failure(failure.outcome, list(failure.case.outputs)[-1])


def _shown(failure: Failure) -> Sequence[Element]:
    """All of a small output, or else its worst element."""
    samples, worst = failure.comparison.samples, failure.comparison.worst
    whole = len(samples) == math.prod(failure.case.outputs[failure.output].shape) <= _PRINTED_WHOLE
    return sorted(samples, key=lambda e: e.index) if whole or worst is None else [worst]


def _print(label: str, failure: Failure) -> str:
    name, shown = failure.output, _shown(failure)
    shape, dtype = failure.case.outputs[name]
    if not shown:
        value, expected = f"tuple({name}.shape), {name}.dtype", f"{tuple(shape)} {dtype}"
    elif len(shown) == math.prod(shape):
        value = f"{name}.tolist()" if len(shape) < 2 else f"{name}.flatten().tolist()"
        digits = 17 if dtype in ("float64", "int64", "int32") else 9
        exact = (e.exact if isinstance(e.exact, int) else f"{e.expected:.{digits}g}" for e in shown)
        expected = ("[{}]" if shape else "{}").format(", ".join(map(str, exact)))
    else:
        place = [int(step) for step in np.unravel_index(shown[0].index, shape)]
        value, expected = f"{name}{place}.item()", str(shown[0].expected)
    return f"print('{label}:', {value})" + f"  # expected: {expected}" * (label == ACTUAL)


def _line(printed: str, label: str) -> re.Match[str] | None:
    return re.search(rf"^{re.escape(label)}: (.*)$", printed, re.MULTILINE)


def is_right(failure: Failure, printed: str, label: str) -> bool | None:
    """Whether the line with this label has the right result. None if there is no such line."""
    if (line := _line(printed, label)) is None:
        return None
    shape, dtype = failure.case.outputs[failure.output]
    if not (shown := _shown(failure)):
        typed = label != ACTUAL or re.search(rf"\b{dtype}$", line[1])
        return line[1].startswith(str(tuple(shape))) and bool(typed)
    words = _NUMBER.findall(line[1])
    numbers = [int(word) if word.lstrip("-").isdigit() else float(word) for word in words]
    if len(numbers) != len(shown):
        return None
    if any(
        e.flips_zero and str(float(x)) != str(e.exact) for x, e in zip(numbers, shown, strict=True)
    ):
        return False
    return all(
        found == e.exact or abs(found - e.exact) <= e.budget or np.isnan([found, e.exact]).all()
        for found, e in zip(numbers, shown, strict=True)
        if e.budget < math.inf
    )


def prints_another(failure: Failure, printed: str) -> bool:
    """Whether the failing call's line lacks the worker's wrong value."""
    line, worst = _line(printed, ACTUAL), failure.comparison.worst
    if line is None or worst is None:
        return False
    numbers = [float(word) for word in _NUMBER.findall(line[1])]
    return not np.isclose(numbers, float(worst.actual), 1e-6, 0, equal_nan=True).any()


def _flat(backend: Backend, program: Program, output: str) -> inlining.Code:
    arguments = {name: literal(array) for name, array in program.arguments.items()}
    prelude = backend.prelude.replace(f"'{Path.cwd()}/", "'").replace(f"'{Path.cwd()}'", "'.'")
    return inlining.flattened(f"{prelude}\n{program.source}", arguments, output)


def _tidied(lines: list[str]) -> str:
    text = "\n".join(lines)
    for pattern, shorter in _SHORTER:
        text = re.sub(pattern, shorter, text)
    used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    lines = text.split("\n")
    imports = [line for line in lines if line.startswith(("import ", "from "))]
    wanted = [line for line in imports if line.split()[-1].partition(".")[0] in used]
    body = [line for line in lines if line not in imports]
    # What a framework reads while it is imported must be set before that.
    first = list(itertools.takewhile(lambda line: line.startswith(_EARLY), filter(None, body)))
    early = [line for line in wanted if first and line in ("import os", "import sys")]
    rest = [line for line in wanted if line not in early]
    body = [line for line in body if line not in first]
    parts = [*dict.fromkeys(early), *first, *dict.fromkeys(rest), "", *body]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts)) + "\n"


def _as_loop(head: str, code: inlining.Code, last: str) -> str:
    """The imports and settings, and then the rest of the code under `head`."""
    before, body = inlining.split(code)
    indented = [f"    {line}" if line else "" for line in [*inlining.lines(body), last]]
    return _tidied([*inlining.lines(before), head, *indented])


def looped(backend: Backend, failure: Failure) -> str:
    """For a crash that depends on the heap."""
    program = failure.outcome.execution.program
    assert program is not None
    head = f"for _ in range({_CRASH_LOOPS}):  # the crash may take several calls"
    return _as_loop(head, _flat(backend, program, failure.output), _print(ACTUAL, failure))


def watched(backend: Backend, failure: Failure) -> str | None:
    """For a call that damages memory. It prints the values that should not be there."""
    ran = failure.outcome.execution
    assert ran.program is not None
    cause, name = min(ran.damage)
    tensor = failure.case.tensors.get(name)
    if tensor is None or (watch := backend.watching(name, tensor, cause)) is None:
        return None
    lines = inlining.lines(_flat(backend, ran.program, whole_call(failure).output))
    built = [n for n, line in enumerate(lines) if line.startswith(f"{name} = ")]
    if not built:
        return None
    lines[built[0] + 1 : built[0] + 1] = watch.before
    last = f"print('{ACTUAL}:', {watch.damaged}.tolist())  # expected: []"
    return _tidied([*lines, *watch.after, last])


def _over_dtypes(actual: Control, wide: Control, failure: Failure, settings: bool) -> str | None:
    """One loop for both calls, where their programs differ only in a PyTorch dtype."""
    own, other = f"torch.{failure.case.dtype}", f"torch.{wide.label}"
    source = actual.program.source
    if (
        own not in source
        or source.replace(own, other) != wide.program.source
        or not _shown(failure)
    ):
        return None
    # The wider arguments have every digit.
    program = replace(wide.program, source=source.replace(own, "dtype"))
    code = _flat(actual.backend, program, failure.output)
    head = f"for label, dtype in [('{ACTUAL}:', {own}), ('{wide.label}:', {other})]:"
    last = _print(ACTUAL, failure).replace(f"'{ACTUAL}:'", "label")
    return _as_loop(head, code if settings else inlining.without_settings(code), last)


def written(
    backend: Backend, failure: Failure, controls: Sequence[Control] = (), settings: bool = True
) -> str:
    """The failing call comes first, unless it ends the script. Each later call has what differs."""
    program, output = failure.outcome.execution.program, failure.output
    assert program is not None
    calls = [Control(ACTUAL, backend, program), *controls]
    if len(calls) == 2 and (loop := _over_dtypes(calls[0], calls[1], failure, settings)):
        return loop
    if failure.outcome.execution.verdict is not None:
        calls.reverse()
    case = failure.case
    lines: list[str] = []
    done: inlining.Code = []
    for call in calls:
        code = _flat(call.backend, call.program, output)
        code = code if settings else inlining.without_settings(code)
        rest = inlining.what_differs(done, code, output, case.written, *case.updated)
        lines += [""] * bool(done) + inlining.lines(rest)
        lines.append(_print(call.label, failure))
        done = code
    return _tidied(lines)


def plain_script(backend: Backend, failure: Failure) -> Script | None:
    """Without a control, and not run."""
    program = failure.outcome.execution.program
    short = program is not None and can_show(failure) and is_short(program)
    once = failure.case.repeats == 1
    return Script(written(backend, whole_call(failure))) if short and once else None
