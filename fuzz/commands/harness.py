"""The end of a command: its last words, and its exit status."""

import shlex
import sys
from collections.abc import Sequence

from rich.console import Console

from ulpfuzz.campaign.results import Ledger
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import markdown, terminal, words
from ulpfuzz.report.summary import fails
from ulpfuzz.strategies.errors import CaseError

CLEAN, FINDINGS, BAD_INPUT, INCOMPLETE = range(4)


def complain(message: object) -> None:
    print(f"error: {words.printable(str(message), 1000)}", file=sys.stderr)


def exit_status(bad_files: Sequence[CaseError], compared: bool, failed: bool) -> int:
    for error in bad_files:
        complain(error)
    if bad_files:
        return BAD_INPUT
    if not compared and not failed:
        complain("nothing was compared: no backend ran a case whose result could be decided")
        return INCOMPLETE
    return FINDINGS if failed else CLEAN


def close(
    console: Console, ledger: Ledger, settings: Settings, bad_files: Sequence[CaseError] = ()
) -> int:
    judged = [name for name in ledger.versions if name != "naive"] or ledger.versions
    compared = bool(ledger.hits) or any(ledger.tally.backends[name]["compared"] for name in judged)
    complete = compared and not ledger.stopping and not ledger.bugs
    ledger.write_reports(complete)
    summary = ledger.summary(complete)
    terminal.show_findings(console, summary["findings"], ledger.out)
    console.print()
    console.print(terminal.coverage(ledger.tally, list(ledger.versions)))
    terminal.say(console, f"\n{markdown.overview(summary)} See {ledger.out / 'report.html'}")
    if ledger.news:
        folder = ledger.out / "findings" / summary["findings"][0]["id"]
        chosen = ["--backends", ",".join(settings.backends)] if settings.backends else []
        terminal.say(
            console, "For details:", shlex.join(["ulpfuzz", "explain", str(folder), *chosen])
        )
    if ledger.doubts:
        note = (
            f"{len(ledger.doubts)} failures did not recur in a fresh worker, and are not findings"
        )
        terminal.say(console, f"{note}. See {ledger.out / 'unconfirmed'}")
    if ledger.unwritable:
        complain(f"cannot write to {ledger.out}: {ledger.unwritable}; what was saved is whole")
    elif ledger.bugs:
        print(ledger.bugs[0], file=sys.stderr)
        complain(f"ulpfuzz itself failed on {words.count(len(ledger.bugs), 'case')}")
    elif ledger.stopping:
        complain("interrupted; the findings so far are saved")
    else:
        return exit_status(bad_files, compared, any(fails(summary, f) for f in summary["findings"]))
    for error in bad_files:
        complain(error)
    return INCOMPLETE
