"""`ulpfuzz determinism`."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ulpfuzz.analyses.determinism import Column, columns
from ulpfuzz.campaign.results import Ledger
from ulpfuzz.checking import expects_determinism
from ulpfuzz.files import corpus
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.evidence import FLAKY_REPEATS
from ulpfuzz.findings.triage import Investigator
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import determinism as report
from ulpfuzz.report import terminal
from ulpfuzz.strategies.draw import large_case, select, selects
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import available

from .harness import exit_status

_LEGEND = "\nD 10: the same bits in 10 runs. ND 7/10 3 ULP: 7 distinct results, up to 3 ULP apart."


def _fault(runner: Runner, column: Column) -> Verdict | None:
    if column.stopped is not None and column.stopped.verdict != Verdict.UNSUPPORTED:
        return column.stopped.verdict
    broken = column.varies and expects_determinism(column.case, runner)
    return Verdict.NONDETERMINISTIC if broken else None


def _counts(text: str) -> list[int]:
    found = [count.strip() for count in text.split(",") if count.strip()]
    if not found or not all(re.fullmatch(r"[1-9][0-9]{0,2}", count) for count in found):
        raise UsageError(f"--threads: found {text!r}; expected counts such as 1,2,8")
    return list(dict.fromkeys(map(int, found)))


def determinism(
    settings: Settings, paths: Sequence[str] | None, threads: str, runs: int, fresh: int
) -> int:
    if runs + fresh < 2:
        raise UsageError("--runs: comparing needs two runs or more")
    counts = _counts(threads)
    menu = select(settings.ops, settings.dtypes or (None if paths else ["float32"]))
    cases, bad_files = corpus.load_all(paths or (), settings.max_elements)
    cases = {k: c for k, c in cases.items() if selects(menu, c.op, c.dtype)}
    if not paths:
        cases = {
            f"{op} {dtype}": large_case(op, dtype) for op in menu if op in OPS for dtype in menu[op]
        }
    console = terminal.make_console()
    faults: list[Verdict] = []
    cells: list[dict[str, Any]] = []
    with available(settings.backends, settings.limits) as runners:
        ledger = Ledger(
            settings.make_out(), partial(terminal.announce, console), fail_on=settings.fail_on
        )
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        for label in list(cases):
            case = cases.pop(label)  # Its arrays go with it.
            report.show_heading(console, Path(label).stem, case)
            ledger.tally.count_case(case)
            for runner in (r for r in runners if settings.backends or r.backend.accountable):
                own = list(columns(runner, case, counts, runs, fresh))
                report.show_backend(console, own)
                cells += report.entries(label, own)
                ledger.tally.backends[runner.backend.name]["compared"] += any(c.cells for c in own)
                faulty = [column for column in own if _fault(runner, column)]
                faults += filter(None, (_fault(runner, column) for column in faulty))
                for column in faulty[:1]:
                    repeated = replace(column.case, repeats=FLAKY_REPEATS if column.varies else 1)
                    Investigator(runner, ledger, settings.max_ulp).replay(repeated)
            text = json.dumps({"format": 1, "cells": cells}, indent=1)
            write_whole(ledger.out / "determinism.json", text + "\n")
    ledger.write_summary(complete=True)
    terminal.say(console, f"{_LEGEND} See {ledger.out}")
    failed = any(fault in settings.fail_on for fault in faults)
    return exit_status(bad_files, bool(cells or faults), failed)
