"""`ulpfuzz shrink`."""

from ulpfuzz.analyses.explanation import find_case
from ulpfuzz.campaign.results import Ledger
from ulpfuzz.checking import check, gravest_of
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal
from ulpfuzz.strategies.casefile import load_case
from ulpfuzz.workers.starting import available

from .harness import close

_DEFAULT_SECONDS = 60.0


def shrink(settings: Settings, case_file: str) -> int:
    case = load_case(find_case(case_file), max_elements=settings.max_elements)
    console, judge = terminal.make_console(), Judge(case, settings.max_ulp)
    with available(settings.backends, settings.limits) as runners:
        ledger = Ledger(settings.make_out(), fail_on=settings.fail_on)
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        ledger.tally.count_case(case)
        try:
            for runner in runners:
                found = gravest_of(check(runner, judge))
                ledger.tally.count_outcome(runner.backend.name, found.outcome)
                verdict = terminal.verdict_text(found.kind, 11)
                terminal.say(console, verdict, f"{case_file} on {runner.backend.name}")
                if found.kind.failed and runner.backend.accountable:
                    investigator = Investigator(runner, ledger, settings.max_ulp, runners)
                    investigator.investigate(found, settings.time or _DEFAULT_SECONDS)
        except KeyboardInterrupt:
            ledger.stopping = True
    return close(console, ledger, settings)
