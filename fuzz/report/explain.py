"""One case in full: its inputs, the exact result, the budget, and what each backend gave."""

import hashlib
from collections.abc import Sequence

import numpy as np
from rich.console import Console
from rich.text import Text

from ulpfuzz.analyses.explanation import Account, Estimate
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.severity import severity
from ulpfuzz.oracle.verdict import Element, Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.tensorfile import short_numbers

from . import words
from .terminal import say, table, verdict_text


def _inputs(console: Console, case: Case) -> None:
    say(console, Text(words.call(case), "bold"))
    for name, tensor in case.tensors.items():
        first = short_numbers(tensor.array.ravel()[:8])
        more = ", ..." if tensor.size > len(first) else ""
        digest = hashlib.sha256(tensor.array.reshape(-1).view(np.uint8).data).hexdigest()[:16]
        say(console, f"  {name}: {words.tensor(tensor)}, sha256 {digest}")
        say(console, f"    [{', '.join(map(str, first))}{more}]")


def _verdicts(console: Console, accounts: Sequence[Account]) -> None:
    rows = table("backend", "verdict", "what ran")
    for account in accounts:
        run = account.outcome.execution
        notes = [run.message, *run.kernels]
        if run.program and run.verdict != Verdict.UNSUPPORTED:
            notes += [run.program.storage, "composed by ulpfuzz" * run.program.composed]
        rows.add_row(
            account.label,
            verdict_text(account.outcome.verdict),
            words.printable("; ".join(filter(None, notes)), 120),
        )
    console.print()
    console.print(rows)


def _output(
    console: Console, case: Case, name: str, accounts: Sequence[Account], estimate: Estimate | None
) -> None:
    shape, dtype = case.outputs[name]
    first = next((a.elements[name] for a in accounts if a.elements.get(name)), [])
    places = (str(words.position(e.index, shape)) for e in first)
    rows = table(
        f"{name} {dtype}{list(shape)}", *places, "worst ULP", "budget", "verdict", numeric=True
    )
    rows.add_row("exact", *(words.number(element.exact, dtype) for element in first))
    rows.add_row("budget", *(f"±{element.budget:.2g}" for element in first))
    for account in accounts:
        if (found := account.outcome.comparisons.get(name)) is None:
            continue
        values = [words.number(e.actual, dtype) for e in account.elements.get(name, [])] or [
            ""
        ] * len(first)
        errors = _errors(found.worst) if found.worst else (found.problem, "")
        rows.add_row(account.label, *values, *errors, verdict_text(found.verdict))
    if estimate and name in estimate.values:
        rows.add_row(estimate.label, *(f"{value:.6g}" for value, _ in estimate.values[name]))
        rows.add_row("  its own error", *(f"±{error:.2g}" for _, error in estimate.values[name]))
    console.print()
    console.print(rows)
    for account in accounts:
        if (found := account.outcome.comparisons.get(name)) and found.ensemble:
            say(
                console,
                f"On {account.label}, each element is within its budget, but {found.problem}.",
            )


def _diagnosis(console: Console, finding: Finding) -> None:
    cause = finding.cause
    found = f"{cause.name}. {cause.evidence}" if cause else "none found"
    say(console, f"Severity: {severity(finding)}. Cause: {found}")
    for result in dict.fromkeys(result for _, result in finding.tried if result != "holds"):
        names = ", ".join(name for name, own in finding.tried if own == result)
        say(console, f"  {result.capitalize()}: {names}")


def _errors(worst: Element) -> tuple[str, str]:
    if worst.near_zero:
        return f"{worst.error:.2g} (absolute)", f"±{worst.budget:.2g}"
    return words.ulps(worst.error_ulps), words.ulps(worst.budget_ulps)


def show_explanation(
    console: Console, case: Case, accounts: Sequence[Account], estimate: Estimate | None = None
) -> None:
    _inputs(console, case)
    _verdicts(console, accounts)
    for name in case.outputs:
        if any(name in account.outcome.comparisons for account in accounts):
            _output(console, case, name, accounts, estimate)
    for account in accounts:
        if account.finding:
            subject = f"{account.outcome.output} on {account.label}"
            say(console, f"\nTriggers of {subject}: {words.triggers(account.finding)}")
            _diagnosis(console, account.finding)
