"""`ulpfuzz shrink`."""

from ulpfuzz.files.corpus import find_case
from ulpfuzz.files.settings import Settings
from ulpfuzz.generation.batch import Batch
from ulpfuzz.report import terminal
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.workers.starting import available

from .harness import Harness

_DEFAULT_SECONDS = 60.0


def shrink(settings: Settings, case_file: str) -> int:
    case = load_case(find_case(case_file), max_elements=settings.max_elements)
    harness = Harness(settings)
    with harness.working(), available(settings.backends, settings.limits) as runners:
        loop = harness.loop(runners)
        for triage in loop.triage.values():
            triage.seconds = settings.time or _DEFAULT_SECONDS
        for runner, checked in loop.check(Batch([case])).items():
            verdict = terminal.verdict_text(checked.first.kind, 11)
            terminal.say(harness.console, verdict, f"{case_file} on {runner.backend.name}")
    return harness.finish()
