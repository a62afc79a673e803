"""`ulpfuzz forms`."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.analyses import forms as equivalent
from ulpfuzz.checking import Outcome, failures
from ulpfuzz.files import corpus
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.causes import HIGH
from ulpfuzz.findings.harm import unmeasured_harm
from ulpfuzz.findings.severity import fails_on
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal, words
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import available

from .harness import Harness

_LEGEND = "\nEach figure is the largest absolute error, against the exact result, of that output."


def _error(outcome: Outcome) -> str:
    comparison = outcome.of(outcome.output)
    if comparison.worst is None:
        return ""
    return f" {comparison.largest_error:.1e}" + f" {outcome.output}" * (outcome.output != "output")


def _fails(settings: Settings, runner: Runner, outcome: Outcome) -> bool:
    """A form makes no finding, so each failure is graded as it stands."""
    return any(
        fails_on(settings.fail_on, own.kind, HIGH if unmeasured_harm(own, runner.traits) else None)
        for own in failures(outcome)
        if own.failed
    )


def forms(settings: Settings, paths: Sequence[str]) -> int:
    cases, bad_files = corpus.load_all(paths, settings.max_elements)
    harness, failed = Harness(settings, bad_files, writes=False), False
    with harness.working(), available(settings.backends, settings.limits) as runners:
        harness.direct(runners)
        rows = terminal.table("case", "form", *(words.printable(r.backend.name) for r in runners))
        for path in list(cases):
            judge = Judge(cases.pop(path), settings.max_ulp)
            for position, form in enumerate(equivalent.forms(judge.case)):
                cells = []
                for runner in runners:
                    outcome = equivalent.check_form(runner, judge, form)
                    cells.append(terminal.verdict_text(outcome.verdict).append(_error(outcome)))
                    if runner.backend.accountable or len(runners) == 1:
                        failed |= _fails(settings, runner, outcome)
                    harness.results.tally.count_outcome(runner.backend.name, outcome)
                    del outcome  # Its arrays may be gigabytes.
                rows.add_row(
                    "" if position else words.printable(Path(path).stem), form.name, *cells
                )
        harness.console.print(rows)
        terminal.say(harness.console, _LEGEND)
    return harness.finish(failed=failed)
