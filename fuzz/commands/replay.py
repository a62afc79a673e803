"""`ulpfuzz replay`."""

from collections.abc import Sequence

from ulpfuzz.campaign.results import Ledger
from ulpfuzz.files import corpus
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.known import recheck
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import terminal
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.starting import available

from .harness import BAD_INPUT, close, complain


def replay(settings: Settings, paths: Sequence[str] | None) -> int:
    entries = load_known(settings.known, settings.max_elements)
    cases, bad_files = corpus.load_all(
        paths or [str(corpus.shipped() / "faults")], settings.max_elements
    )
    if not cases and not bad_files:
        raise UsageError(f"no case files (*.json) in {', '.join(paths or ())}")
    if not cases:
        for error in bad_files:
            complain(error)
        return BAD_INPUT
    console = terminal.make_console()
    with available(settings.backends, settings.limits) as runners:
        ledger = Ledger(settings.make_out(), fail_on=settings.fail_on)
        ops = {case.op for case in cases.values()}
        ledger.expect(entries, lambda entry: entry.op in ops)
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        investigators = {
            r.backend.name: Investigator(r, ledger, settings.max_ulp, runners) for r in runners
        }
        try:
            while entry := ledger.next_entry(ledger.versions):
                ledger.settle(entry.id, recheck(entry, runners, settings.max_ulp))
            for path in list(cases):
                case = cases.pop(path)  # Its arrays go with it.
                ledger.tally.count_case(case)
                for backend, investigator in investigators.items():
                    result = ledger.result(path, backend, investigator.replay(case))
                    if settings.backends or result["verdict"] != Verdict.UNSUPPORTED:
                        terminal.show_result(console, result)
        except KeyboardInterrupt:
            ledger.stopping = True
    return close(console, ledger, settings, bad_files)
