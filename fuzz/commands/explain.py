"""`ulpfuzz explain`."""

from contextlib import suppress

from ulpfuzz.analyses.explanation import estimate, find_case, gather, recorded
from ulpfuzz.files.settings import Settings
from ulpfuzz.importers.export import benchdnn_line, miopen_line
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.explain import show_explanation
from ulpfuzz.report.terminal import make_console, say
from ulpfuzz.report.words import printable
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.starting import available

from .harness import CLEAN


def explain(settings: Settings, name: str, numeric: bool, step: float | None) -> int:
    path, console, numeric = find_case(name), make_console(), numeric or step is not None
    case = load_case(path, max_elements=settings.max_elements)
    if numeric and case.grad_output is None:
        raise UsageError(f"{name}: grad_output: missing; --numeric needs it")
    with available(settings.backends, settings.limits) as runners:
        accounts = gather(runners, Judge(case, settings.max_ulp), settings.max_ulp)
        differences = estimate(runners, case, accounts, step) if numeric else None
    for line in recorded(path):
        say(console, printable(line))
    show_explanation(console, case, accounts, differences)
    for export in (benchdnn_line, miopen_line):
        with suppress(Unrepresentable):
            say(console, f"\n{export(case)}")
    return CLEAN
