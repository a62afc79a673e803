"""Gathering what `explain` shows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ulpfuzz.checking import Failure, Outcome, check, gravest
from ulpfuzz.findings.causes import diagnose
from ulpfuzz.findings.evidence import with_variants
from ulpfuzz.findings.examining import described
from ulpfuzz.findings.finding import Finding
from ulpfuzz.findings.severity import graded
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Element, Verdict
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.runner import Runner

from .numeric import NoForwardPass, finite_difference

SHOWN = 6
"""Elements of each output."""


@dataclass(frozen=True)
class Account:
    """What one route of one backend made of the case."""

    label: str
    outcome: Outcome
    elements: dict[str, list[Element]]
    """By output. Every account has the same indices."""
    finding: Finding | None = None
    """If it fails, and is the gravest of its backend's routes."""


@dataclass(frozen=True)
class Estimate:
    """A gradient by finite differences of one backend's forward pass."""

    label: str
    values: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """By output: each shown element's estimate, and the estimate's own error."""


def shown_indices(name: str, size: int, outcomes: Sequence[Outcome]) -> list[int]:
    """Where backends fail, then the first elements."""
    found = [outcome.comparisons[name] for outcome in outcomes if name in outcome.comparisons]
    worst = [c.worst.index for c in found if c.worst and c.verdict.reported]
    return sorted(list(dict.fromkeys([*worst, *range(min(size, SHOWN))]))[:SHOWN])


def gather(runners: Sequence[Runner], judge: Judge, max_ulp: float | None) -> list[Account]:
    ran = []
    for runner in runners:
        outcomes = check(runner, judge)
        supported = [outcome for outcome in outcomes if outcome.verdict != Verdict.UNSUPPORTED]
        ran += [
            (runner, outcome, outcome is gravest(outcomes))
            for outcome in supported or outcomes[-1:]
        ]
    accounts = []
    for runner, outcome, is_gravest in ran:
        run, elements, finding = outcome.execution, {}, None
        for name, comparison in outcome.comparisons.items():
            if comparison.worst is not None:
                values = run.outputs[name][0]
                indices = shown_indices(name, values.size, [o for _, o, _ in ran])
                own = outcome.judge or judge  # A traced case has got a new one.
                elements[name] = own.elements(name, values, runner.traits, indices)
        if outcome.verdict.reported and is_gravest and runner.backend.accountable:
            problem = Problem(runner, Failure(outcome, outcome.output), max_ulp)
            diagnosis = diagnose(runner, problem.best)
            finding = with_variants(problem, described(problem, diagnosis, shrunk=False))
            outcome = graded(problem.best, diagnosis).outcome
        routed = run.route and outcome.verdict != Verdict.UNSUPPORTED
        label = runner.backend.name + (f" ({run.route})" if routed else "")
        accounts.append(Account(label, outcome, elements, finding))
    return accounts


def estimate(
    runners: Sequence[Runner], case: Case, accounts: Sequence[Account], step: float | None
) -> Estimate:
    """Finite differences for the shown gradients, on the first backend that runs the case."""
    shown = {name: elements for a in accounts for name, elements in a.elements.items()}
    for runner in sorted(runners, key=lambda runner: not runner.backend.accountable):
        with suppress(NoForwardPass):
            values = {
                f"grad_{name}": [
                    finite_difference(runner, case, name, element.index, step)
                    for element in shown.get(f"grad_{name}", ())
                ]
                for name in case.differentiable
            }
            return Estimate(f"numeric ({runner.backend.name})", values)
    raise UsageError("--numeric: none of the backends runs this case's forward pass")
