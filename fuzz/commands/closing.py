"""The end of a command that keeps a ledger: its last words, and its exit status."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.triage.ledger import Ledger

from .settings import Settings

CLEAN, FINDINGS, BAD_INPUT, INCOMPLETE = range(4)


def complain(message: object) -> None:
    print(f"error: {words.printable(str(message), 1000)}", file=sys.stderr)


def close(
    console: Console, ledger: Ledger, settings: Settings, bad_files: Sequence[CaseError] = ()
) -> int:
    ledger.write_summary(complete=not ledger.stopping and not ledger.bugs)
    findings, tally = ledger.by_gravity, ledger.tally
    if findings:
        console.print()
        terminal.show_findings(console, findings, ledger.hits, ledger.out)
    console.print()
    console.print(terminal.coverage(tally, list(ledger.versions)))
    kinds = Counter(finding.kind for finding in findings.values())
    covered = f"{words.count(tally.cases, 'case')} in {words.count(tally.configs, 'config')}"
    found = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "no findings"
    terminal.say(console, f"\n{covered}: {found}. See {ledger.out}")
    if findings:
        folder = ledger.out / "findings" / next(iter(findings))
        chosen = ["--backends", ",".join(settings.backends)] if settings.backends else []
        terminal.say(
            console, "For details:", shlex.join(["ulpfuzz", "explain", str(folder), *chosen])
        )
    if ledger.doubts:
        note = (
            f"{len(ledger.doubts)} failures did not recur in a fresh worker, and are not findings"
        )
        terminal.say(console, f"{note}. See {ledger.out / 'unconfirmed'}")
    for error in bad_files:
        complain(error)
    if ledger.bugs:
        print(ledger.bugs[0], file=sys.stderr)
        complain(f"ulpfuzz itself failed on {words.count(len(ledger.bugs), 'case')}")
        return INCOMPLETE
    if bad_files:
        return BAD_INPUT
    if ledger.stopping:
        complain("interrupted; the findings so far are saved")
        return INCOMPLETE
    judged = [name for name in ledger.versions if name != "naive"] or ledger.versions
    if not findings and not any(tally.backends[name]["compared"] for name in judged):
        complain("nothing was compared: no backend ran a case whose result could be decided")
        return INCOMPLETE
    return FINDINGS if any(map(settings.fails_on, kinds)) else CLEAN
