"""`ulpfuzz explain`."""

import json
from contextlib import suppress
from pathlib import Path

from ulpfuzz.analyses.explanation import estimate, gather
from ulpfuzz.backends import DEFAULT
from ulpfuzz.files.corpus import find_case
from ulpfuzz.files.settings import Settings
from ulpfuzz.importers.export import benchdnn_line, miopen_line
from ulpfuzz.importers.problems import Unrepresentable
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.explain import show_explanation
from ulpfuzz.report.terminal import make_console, say
from ulpfuzz.report.words import printable
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import read_text
from ulpfuzz.workers.starting import available

from .harness import CLEAN


def _recorded(case_path: Path) -> list[str]:
    """What its run's summary says of the finding whose case this is, if it is one."""
    folder = case_path.resolve().parent
    try:
        findings = json.loads(read_text(folder.parent.parent / "summary.json"))["findings"]
        entry = next(entry for entry in findings if entry["id"] == folder.name)
        lines = [
            f"Recorded as {entry['kind']} on {entry['backend']}: {entry['symptom']}",
            f"Its triggers: {', '.join(entry['triggers']) or 'none'}",
        ]
        by_default = entry["backend"] in [backend.name for backend in DEFAULT]
    except (OSError, ValueError, LookupError, TypeError, StopIteration):
        return []
    return lines + ["Its backend runs only if --backends names it."] * (not by_default)


def explain(settings: Settings, name: str, numeric: bool, step: float | None) -> int:
    path, console, numeric = find_case(name), make_console(), numeric or step is not None
    case = load_case(path, max_elements=settings.max_elements)
    if numeric and case.grad_output is None:
        raise UsageError(f"{name}: grad_output: missing; --numeric needs it")
    with available(settings.backends, settings.limits) as runners:
        accounts = gather(runners, Judge(case, settings.max_ulp), settings.max_ulp)
        differences = estimate(runners, case, accounts, step) if numeric else None
    for line in _recorded(path):
        say(console, printable(line))
    show_explanation(console, case, accounts, differences)
    for export in (benchdnn_line, miopen_line):
        with suppress(Unrepresentable):
            say(console, f"\n{export(case)}")
    return CLEAN
