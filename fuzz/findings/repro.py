"""The standalone script for a finding: the worker's own program, its inputs, and one check."""

import base64
import inspect
import io
import math
import zlib
from collections.abc import Sequence

import numpy as np

from ulpfuzz.backends import guard
from ulpfuzz.backends.base import Backend, Program
from ulpfuzz.checking import Failure
from ulpfuzz.oracle.typical import BIAS_LIMIT, CLIP, LIMIT
from ulpfuzz.oracle.verdict import Comparison, Ensemble, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Array

from .literals import listed, literal, numbers_in

_MOST_LINES = 39
_LISTED = 2048
_EMBEDDED_BYTES = 1 << 20

Files = dict[str, str | bytes]


def _literal(name: str, array: Array, files: Files) -> str:
    dtype, shape, flat = f'"{array.dtype.name}"', list(array.shape), array.ravel()
    if numbers_in(array) <= _LISTED:
        return literal(array)
    if array.nbytes <= _EMBEDDED_BYTES:
        packed = base64.b64encode(zlib.compress(flat.tobytes())).decode()
        raw = f'zlib.decompress(base64.b64decode("{packed}"))'
        return f"np.frombuffer({raw}, {dtype}).reshape({shape}).copy()"
    buffer = io.BytesIO()
    np.save(buffer, array)
    files[f"{name}.npy"] = buffer.getvalue()
    return f'np.load(__file__.removesuffix("repro.py") + "{name}.npy")'


def _compare_values(case: Case, output: str, comparison: Comparison) -> list[str]:
    dtype, samples = DTYPES[case.outputs[output].dtype], comparison.samples
    expected = [element.exact for element in samples]
    if dtype.floating:
        stored = dtype.round(np.array(expected)).astype(np.float64).tolist()
        digits = 17 if dtype.name == "float64" else 10
        expected = [
            s if math.isinf(s) else float(f"{e:.{digits}g}")
            for e, s in zip(expected, stored, strict=True)
        ]
    if comparison.worst and comparison.worst.flips_zero:
        return [
            f'actual = run(**inputs)["{output}"].reshape(-1)[{comparison.worst.index}].item()',
            f"expected = {comparison.worst.exact}",
            'print(f"expected: {expected}\\nactual:   {actual}")',
            "right = str(actual) == str(expected)",
        ]
    budget = [float(f"{element.budget:.4g}") for element in samples]
    return [
        f'result = run(**inputs)["{output}"].reshape(-1)',
        f"actual = [result[i].item() for i in {[element.index for element in samples]}]",
        f"expected = {listed(expected)}",
        f"budget = {listed(budget)}  # the most that correct rounding can explain",
        'print(f"expected: {expected}\\nactual:   {actual}")',
        "triples = zip(actual, expected, budget)",
        "right = all(a == e or abs(a - e) <= b or (a != a and e != e) for a, e, b in triples)",
    ]


def _compare_together(output: str, ensemble: Ensemble, files: Files) -> list[str]:
    exact = ensemble.exact.astype(np.float64)
    rest = ((ensemble.exact - exact) / ensemble.scale).astype(np.float32)
    unit = (
        "an ULP, in the direction of the bias"
        if ensemble.signed
        else "correct rounding's deviation"
    )
    statistic, limit = f"np.sqrt(np.mean(errors.clip(-{CLIP}, {CLIP}) ** 2))", LIMIT
    if ensemble.signed:
        statistic, limit = "np.mean(errors > 0.5) - np.mean(errors < -0.5)", BIAS_LIMIT
    if ensemble.gain:  # The share by which all results are too large, or too small.
        statistic = "abs(errors @ (exact / unit)) / np.sum((exact / unit) ** 2)"
        limit = float(f"{ensemble.gain:.4g}")
    return [
        f'result = run(**inputs)["{output}"].reshape(-1)',
        f"actual = np.array([result[i].item() for i in {ensemble.indices.tolist()}])",
        f"exact = {_literal('exact', exact, files)}",
        f"unit = {_literal('unit', ensemble.scale.astype(np.float64), files)}  # {unit}",
        f"errors = (actual - exact) / unit{f' - {rest.tolist()}' * bool(rest.any())}",
        f"measured = {statistic}",
        f'print(f"expected: below {limit}\\nactual:   {{measured:.3g}}")',
        f"right = measured < {limit}",
    ]


_COMPARE_MEMORY = [
    "run(**inputs)",
    "actual = damage()",
    'print(f"expected: []\\nactual:   {actual}")',
    "right = not actual",
]
_COMPARE_BATCHES = [
    'actual = run(**inputs)["output"][: len(alone)].tolist()',
    'print(f"expected: {alone}\\nactual:   {actual}")',
    "right = str(actual) == str(alone)",
]


def _compare_type(case: Case, output: str) -> list[str]:
    shape, dtype = case.outputs.get(output, ((), "no such output"))
    return [
        f"result = run(**inputs).get({output!r})",
        'dtype = str(getattr(result, "dtype", "")).removeprefix("torch.")',
        "actual = None if result is None else (list(result.shape), dtype)",
        f"expected = {(list(shape), dtype) if output in case.outputs else None}",
        'print(f"expected: {expected}\\nactual:   {actual}")',
        "right = actual == expected",
    ]


def _compare_runs(case: Case, output: str) -> list[str]:
    return [
        f'results = {{str(run(**inputs)["{output}"].tolist()) for _ in range({4 * case.repeats})}}',
        'print(f"expected: 1 distinct result\\nactual:   {len(results)}")',
        "right = len(results) == 1",
    ]


def _just_run(comparison: Comparison, timeout: float) -> list[str]:
    watchdog = [f"faulthandler.dump_traceback_later({timeout:.3g}, exit=True)"]
    return [
        'print("expected: a result", flush=True)',
        *(watchdog if comparison.verdict == Verdict.HANG else []),
        'print("actual:  ", run(**inputs))',
        *(
            ["faulthandler.cancel_dump_traceback_later()"]
            if comparison.verdict == Verdict.HANG
            else []
        ),
        "right = True",
    ]


def _check(failure: Failure, timeout: float, files: Files) -> list[str]:
    case, output, comparison = failure.case, failure.output, failure.comparison
    if comparison.rows:
        return _COMPARE_BATCHES
    if comparison.verdict == Verdict.NONDETERMINISTIC:
        return _compare_runs(case, output)
    if comparison.verdict == Verdict.MEMORY and not case.of_kernel:
        lines = _COMPARE_MEMORY
    elif comparison.ensemble:
        lines = _compare_together(output, comparison.ensemble, files)
    elif comparison.samples:
        lines = _compare_values(case, output, comparison)
    elif comparison.problem.startswith(("shape", "dtype", "returned")):
        lines = _compare_type(case, output)
    else:
        lines = _just_run(comparison, timeout)
    if case.repeats == 1:
        return lines
    loop = f"for attempt in range({4 * case.repeats}):  # the fault comes and goes"
    return [loop, *(f"    {line}" for line in (*lines, "if not right:", "    break"))]


def _arguments(program: Program, suffix: object, files: Files) -> str:
    pairs = program.arguments.items()
    return ", ".join(f"{k}={_literal(f'{k}_{suffix}', array, files)}" for k, array in pairs)


def _guarding(backend: Backend, source: str, memory: bool) -> list[str]:
    """What a guarded program needs of the worker. A failure of `memory` needs no filling."""
    names = [name for name in ("guard_array", "guard_tensor") if f"{name}(" in source]
    names += ["damage"] if memory else backend.fills
    functions = "\n".join(inspect.getsource(getattr(guard, name)) for name in names)
    calls = [f'{name}("junk")' for name in backend.fills if not memory]
    head = ["import ctypes", "import sys", "from typing import Any", "", "guarded = []"]
    return [*head, *functions.split("\n"), *calls]


def _earlier_calls(calls: Sequence[tuple[Program, int]], files: Files) -> list[str]:
    lines = []
    for number, (program, repeats) in enumerate(calls):
        arguments = _arguments(program, number, files)
        lines += [
            *program.source.split("\n"),
            f"for _ in range({repeats}):  # without these calls, the last one is right",
            "    with contextlib.suppress(Exception):",
            f"        run({arguments})",
        ]
    return lines


def repro_files(
    backend: Backend,
    program: Program,
    failure: Failure,
    timeout: float,
    earlier: Sequence[tuple[Program, int]] = (),
    alone: Program | None = None,
    guarded: bool = False,
) -> Files:
    """`repro.py`, and the arrays that are too large to write into it.

    `earlier` are the programs of the case's earlier calls, each with its count. `alone` is that of
    its first rows. If `guarded`, the script watches and fills memory as a worker does.
    """
    case, comparison = failure.case, failure.comparison
    if backend.shares_programs(case):  # The program may have come without its values.
        program = program.with_values_of(case)
    files: Files = dict(backend.attachments)
    before = _earlier_calls(earlier, files)
    if alone:
        first_row = f'alone = run({_arguments(alone, "alone", files)})["output"].tolist()'
        before += [*alone.source.split("\n"), first_row]
    memory, source = comparison.verdict == Verdict.MEMORY and not case.of_kernel, program.source
    if guarded or memory:
        source = program.guarded or source
        before = [*_guarding(backend, source, memory), *before]
    inputs = [
        f"    {name}={_literal(name, array, files)}," for name, array in program.arguments.items()
    ]
    check = "\n".join(_check(failure, timeout, files))
    used = "".join([*inputs, *before]) + check
    imports = "".join(
        f"import {m}\n" for m in ("base64", "contextlib", "faulthandler", "zlib") if f"{m}." in used
    )
    title = f"# {case.op} on {backend.name!r}: {comparison.verdict}. Exits 0 once that is mended."
    head = [
        title,
        *(imports + backend.script_prelude).split("\n"),
        "",
        *before,
        *source.split("\n"),
    ]
    tail = [*check.split("\n"), "raise SystemExit(0 if right else 1)"]
    lines = [*head, "inputs = dict(", *inputs, ")", *tail]
    if len(lines) > _MOST_LINES:
        together = " ".join(line.strip() for line in inputs)
        lines = [*filter(None, head), f"inputs = dict({together})", *tail]
    files["repro.py"] = "\n".join(lines) + "\n"
    return files
