"""Gathering what `explain` shows."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ulpfuzz.backends import BUILT_IN
from ulpfuzz.checking import Failure, Outcome, check, gravest
from ulpfuzz.files import corpus
from ulpfuzz.files.folder import DEFAULT_PARENT
from ulpfuzz.findings.evidence import describe, with_variants
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import words
from ulpfuzz.report.explain import SHOWN, Account, Estimate
from ulpfuzz.shrinking.problem import Problem
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text
from ulpfuzz.workers.runner import Runner

from .numeric import NoForwardPass, finite_difference


def find_case(name: str) -> Path:
    """A case file, a finding's folder, or the id of a finding in the latest run that has it."""
    path = Path(name)
    if not path.exists() and len(path.parts) == 1:
        runs = [Path(), *sorted(DEFAULT_PARENT.glob("*"), reverse=True), *sorted(Path().glob("*/"))]
        folders = (run / "findings" / name for run in runs)
        path = next((folder for folder in folders if folder.is_dir()), corpus.locate(name))
    return path / "case.json" if path.is_dir() else path


def recorded(case_path: Path) -> list[str]:
    """What its run's summary says of the finding whose case this is, if it is one."""
    folder = case_path.resolve().parent
    try:
        findings = json.loads(read_text(folder.parent.parent / "summary.json"))["findings"]
        entry = next(entry for entry in findings if entry["id"] == folder.name)
        lines = [
            f"Recorded as {entry['kind']} on {entry['backend']}: {entry['symptom']}",
            f"Its triggers: {', '.join(entry['triggers']) or 'none'}",
        ]
        built_in = entry["backend"] in BUILT_IN
    except (OSError, ValueError, LookupError, TypeError, StopIteration):
        return []
    return lines + ["Its kernel file runs only if --backends names it."] * (not built_in)


def shown_indices(name: str, size: int, outcomes: Sequence[Outcome]) -> list[int]:
    """Where backends fail, then the first elements."""
    found = [outcome.comparisons[name] for outcome in outcomes if name in outcome.comparisons]
    worst = [c.worst.index for c in found if c.worst and c.verdict.failed]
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
        run, elements, triggers = outcome.execution, {}, None
        for name, comparison in outcome.comparisons.items():
            if comparison.worst is not None:
                values = run.outputs[name][0]
                indices = shown_indices(name, values.size, [o for _, o, _ in ran])
                elements[name] = judge.elements(name, values, runner.traits, indices)
        if outcome.verdict.failed and is_gravest and runner.backend.accountable:
            problem = Problem(runner, Failure(outcome, outcome.output), max_ulp)
            triggers = words.triggers(with_variants(problem, describe(problem, shrunk=False)))
        routed = run.route and outcome.verdict != Verdict.UNSUPPORTED
        label = runner.backend.name + (f" ({run.route})" if routed else "")
        accounts.append(Account(label, outcome, elements, triggers))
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
