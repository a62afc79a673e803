"""Findings and cases in a line or two, for every kind of report."""

import ast
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ulpfuzz.backends.pytorch.snippets import statements
from ulpfuzz.checking import Failure
from ulpfuzz.findings.finding import Finding
from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, Shape
from ulpfuzz.strategies.tensor import Tensor


def printable(text: str, limit: int = 300) -> str:
    """One line, without the control characters that a kernel's message may hold."""
    line = "".join(c if c.isprintable() else " " for c in " ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def number(value: float, dtype: str) -> str:
    """Enough digits to tell neighbouring values of the dtype apart."""
    if isinstance(value, int):
        return str(value)
    digits = math.ceil(DTYPES[dtype].precision * math.log10(2)) + 1
    return f"{value:.{digits if DTYPES[dtype].floating else 17}g}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def when(time: str) -> str:
    """An ISO 8601 time in UTC, to the minute."""
    return time[:16].replace("T", " ")


def ulps(count: float) -> str:
    return f"{count:,.0f}" if 100 <= count < 1e7 else f"{count:.2g}"


def symptom(comparison: Comparison, dtype: str) -> str:
    if comparison.problem or (worst := comparison.worst) is None:
        return printable(comparison.problem)
    values = f"got {number(worst.actual, dtype)}, expected {number(worst.expected, dtype)}"
    if not math.isfinite(worst.error_ulps) or comparison.verdict == Verdict.ADVISORY:
        return values
    if worst.near_zero or worst.error_ulps > 1e9:
        return f"{values} ± {worst.budget:.2g}"
    return f"{values} ({ulps(worst.error_ulps)} ULP off, budget {ulps(worst.budget_ulps)})"


def failure_symptom(finding: Failure | Finding) -> str:
    output = finding.case.outputs.get(finding.output)
    return symptom(finding.comparison, output.dtype if output else finding.case.dtype)


def _headline(kind: str, backend: str, op: str, output: str, dtype: str | None, what: str) -> str:
    whole = kind in (Verdict.CRASH, Verdict.HANG, Verdict.MEMORY, Verdict.ERROR)
    return f"{backend} {op if whole else f'{op} {output}'}{f' in {dtype}' if dtype else ''}: {what}"


def headline(finding: Finding) -> str:
    place = finding.backend, finding.case.op, finding.output, finding.case.named_dtype
    return _headline(finding.kind, *place, failure_symptom(finding))


def recorded_headline(finding: Mapping[str, Any]) -> str:
    """Of a finding as `summary.json` has it."""
    place = finding["backend"], finding["op"], finding["output"], finding["dtype"]
    return _headline(finding["kind"], *place, finding["symptom"] or finding.get("note", ""))


def recorded_notes(finding: Mapping[str, Any]) -> list[str]:
    examined = finding.get("examined", True)
    notes = [f"triggers: {', '.join(finding['triggers']) or 'none'}"] * examined
    notes += finding.get("edges", ())
    if finding["hits"]:
        notes += [count(finding["hits"], "hit")]
    if finding.get("repro"):
        notes += [f"high, since {harm}" for harm in filter(None, [finding.get("harm")])]
        notes += ["worse than was accepted"] * (finding["status"] == "worse")
        notes += [f"in the shipped list as {id}" for id in filter(None, [finding.get("shipped")])]
        notes += ["composed by ulpfuzz from several ops"] * finding["composed"]
        notes += [f"on a config of {name}" for name in finding.get("networks", ())]
        notes += ["its base fails too, on the CPU"] * finding.get("base_fails", False)
        notes += ["it comes and goes"] * finding["flaky"]
        notes += ["the repro was not seen to fail"] * (finding["reproduced"] is False)
        notes += ["neither confirmed nor shrunk, for lack of time"] * (not examined)
        notes += filter(None, [finding.get("note")])
    return notes + [f"accepted: {finding.get('reason')}"] * ("reason" in finding)


def position(index: int, shape: Shape) -> list[int]:
    return [int(step) for step in np.unravel_index(index, shape)]


def triggers(finding: Finding) -> str:
    return ", ".join(map(str, finding.triggers)) or (
        "none" if finding.searched else "not searched for"
    )


def tensor(value: Tensor) -> str:
    parts = [f"{value.dtype}{list(value.shape)}"]
    if value.layout != "contiguous":
        parts.append(f"{value.layout}, strides {list(value.steps)}")
    if (storage := value.storage).sparse:
        parts.append(storage.format + " with duplicates" * storage.duplicates)
    return ", ".join(parts)


def call(case: Case) -> str:
    if case.snippet:
        lines = "; ".join(map(ast.unparse, statements(case.snippet, case.params)))
        forms = case.changed_params.keys() & case.snippet.choices(case.inputs)
        how = ", ".join(f"{name}={case.params[name]}" for name in sorted(forms))
        return lines.removeprefix("return ") + (f" with {how}" if how else "")
    params = {k: list(v) if isinstance(v, tuple) else v for k, v in case.changed_params.items()}
    passed = [*case.inputs, *(f"{k}={v!r}" for k, v in params.items())]
    passed += [f"out={case.written}"] * (case.out is not None)
    return f"{case.op}{'_' * case.in_place}({', '.join(passed)})"
