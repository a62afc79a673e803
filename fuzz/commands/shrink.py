"""`ulpfuzz shrink`."""

from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal
from ulpfuzz.search.check import check, gravest
from ulpfuzz.search.finding import Failure
from ulpfuzz.search.investigate import Investigator
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.triage.accounts import find_case
from ulpfuzz.triage.ledger import Ledger
from ulpfuzz.workers.runner import available

from .closing import close
from .settings import Settings


def shrink(settings: Settings, path: str, seconds: float) -> int:
    case = load_case(find_case(path), max_elements=settings.max_elements)
    console, judge = terminal.make_console(), Judge(case, settings.max_ulp)
    with available(settings.backends, settings.limits) as runners:
        ledger = Ledger(settings.make_out(), lambda id, finding: None)
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        ledger.tally.count_case(case)
        for runner in runners:
            outcome = gravest(check(runner, judge))
            ledger.tally.count_outcome(runner.backend.name, outcome)
            verdict = terminal.verdict_text(outcome.verdict, 11)
            terminal.say(console, verdict, f"{path} on {runner.backend.name}")
            if outcome.verdict.failed and runner.backend.accountable:
                investigator = Investigator(runner, ledger, settings.max_ulp)
                investigator.investigate(Failure(outcome, outcome.output), seconds)
    return close(console, ledger, settings)
