"""`ulpfuzz sweep`."""

from collections.abc import Sequence

from rich.text import Text

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.campaign.results import Ledger
from ulpfuzz.checking import Outcome, check, failures, gravest
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.known import recheck
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.generation.sweep import SWEPT_DTYPES, SWEPT_OPS, sweep_cases
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import available

from .harness import close

_LEGEND = (
    "\nA number is how many of the 65,536 values are beyond their budget, in the worst output."
)


def _cell(outcomes: Sequence[Outcome]) -> Text:
    text, names = terminal.verdict_text(gravest(list(outcomes)).verdict), outcomes[0].case.outputs
    count = max(sum(outcome.of(name).failures for outcome in outcomes) for name in names)
    return text.append(f" {count:,}" * bool(count))


def sweep(settings: Settings, gradients: bool) -> int:
    ops, dtypes = settings.ops or SWEPT_OPS, settings.dtypes or SWEPT_DTYPES
    for what, names, valid in (
        ("unary op", ops, SWEPT_OPS),
        ("16-bit dtype", dtypes, SWEPT_DTYPES),
    ):
        for name in set(names) - set(valid):
            raise UsageError(unknown(what, name, valid))
    entries, console = load_known(settings.known, settings.max_elements), terminal.make_console()
    keep_freed_memory()
    with available(settings.backends, settings.limits) as started:
        runners = [r for r in started if r.backend.accountable] or started
        ledger = Ledger(settings.make_out(), fail_on=settings.fail_on)
        ledger.expect(entries, lambda entry: entry.op in ops)
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        investigators = {r: Investigator(r, ledger, settings.max_ulp, started) for r in runners}
        rows = terminal.table("op", "dtype", *(words.printable(r.backend.name) for r in runners))
        try:
            while entry := ledger.next_entry(ledger.versions):
                ledger.settle(entry.id, recheck(entry, runners, settings.max_ulp))
            with terminal.Progress(console, None, 2 * len(ops) * len(dtypes)) as progress:
                for op, dtype in ((op, dtype) for op in ops for dtype in dtypes):
                    judges = [
                        Judge(case, settings.max_ulp) for case in sweep_cases(op, dtype, gradients)
                    ]
                    rows.add_row(
                        op, dtype, *(_swept(ledger, r, investigators[r], judges) for r in runners)
                    )
                    for judge in judges:
                        ledger.tally.count_case(judge.case)
                    progress.update(ledger.tally, list(ledger.versions), ledger.news)
        except KeyboardInterrupt:
            ledger.stopping = True
    console.print(rows)
    terminal.say(console, _LEGEND)
    return close(console, ledger, settings)


def _swept(
    ledger: Ledger, runner: Runner, investigator: Investigator, judges: Sequence[Judge]
) -> Text:
    outcomes = [gravest(check(runner, judge)) for judge in judges]
    for outcome in outcomes:
        ledger.tally.count_outcome(runner.backend.name, outcome)
        for failure in failures(outcome) if runner.backend.accountable else ():
            investigator.triage(failure)
    return _cell(outcomes)
