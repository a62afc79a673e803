"""Findings and cases in a line or two, for every kind of report."""

import math

from ulpfuzz.oracle.verdict import Comparison, Verdict
from ulpfuzz.search.finding import Finding
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.tensor import Tensor

_MEANINGFUL_ULPS = 1e9
"""Around an exact zero an ULP is subnormal, and a count of them says less than the values do."""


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


def ulps(count: float) -> str:
    return f"{count:,.0f}" if 100 <= count < 1e7 else f"{count:.2g}"


def symptom(comparison: Comparison, dtype: str) -> str:
    if comparison.problem or (worst := comparison.worst) is None:
        return printable(comparison.problem)
    values = f"{number(worst.actual, dtype)} for {number(worst.exact, dtype)}"
    if not math.isfinite(worst.error_ulps):
        return values
    if worst.error_ulps > _MEANINGFUL_ULPS:
        return f"{values}, budget ±{worst.budget:.2g}"
    return f"{values}: {ulps(worst.error_ulps)} ULP off, budget {ulps(worst.budget_ulps)}"


def finding_symptom(finding: Finding) -> str:
    output = finding.case.outputs.get(finding.output)
    return symptom(finding.comparison, output.dtype if output else finding.case.dtype)


def headline(finding: Finding) -> str:
    whole = finding.kind in (Verdict.CRASH, Verdict.HANG, Verdict.ERROR)
    subject = finding.case.op if whole else f"{finding.case.op} {finding.output}"
    return f"{finding.backend} {subject} in {finding.case.dtype}: {finding_symptom(finding)}"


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
    params = {k: list(v) if isinstance(v, tuple) else v for k, v in case.changed_params.items()}
    return f"{case.op}({', '.join([*case.inputs, *(f'{k}={v!r}' for k, v in params.items())])})"
