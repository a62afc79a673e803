"""`ulpfuzz shrink`."""

from ulpfuzz.files.corpus import find_case
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import terminal
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.workers.starting import available

from .harness import Harness

_DEFAULT_SECONDS = 60.0


def shrink(settings: Settings, case_file: str) -> int:
    case = load_case(find_case(case_file), max_elements=settings.max_elements)
    harness = Harness(settings)
    with harness.working(), available(settings.backends, settings.limits) as runners:
        found = harness.direct(runners).check(case, settings.time or _DEFAULT_SECONDS)
        for runner, own in found.items():
            verdict = terminal.verdict_text(own.kind, 11)
            terminal.say(harness.console, verdict, f"{case_file} on {runner.backend.name}")
    return harness.finish()
