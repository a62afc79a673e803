"""`ulpfuzz explain`."""

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report.explain import show_explanation
from ulpfuzz.report.terminal import make_console
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.triage.accounts import find_case, gather
from ulpfuzz.workers.runner import available

from .closing import CLEAN
from .settings import Settings


def explain(settings: Settings, name: str) -> int:
    case = load_case(find_case(name), max_elements=settings.max_elements)
    with available(settings.backends, settings.limits) as runners:
        accounts = gather(runners, Judge(case, settings.max_ulp), settings.max_ulp)
    show_explanation(make_console(), case, accounts)
    return CLEAN
