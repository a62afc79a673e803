"""`ulpfuzz determinism`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import determinism as report
from ulpfuzz.report import terminal
from ulpfuzz.search.check import expects_determinism
from ulpfuzz.search.determinism import Column, columns
from ulpfuzz.search.investigate import FLAKY_REPEATS, Investigator
from ulpfuzz.strategies.draw import large_case, select
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.triage import corpus
from ulpfuzz.triage.ledger import Ledger
from ulpfuzz.workers.runner import available

from .closing import BAD_INPUT, CLEAN, FINDINGS, INCOMPLETE, complain
from .settings import Settings

_LEGEND = "\nD 10: the same bits in 10 runs. ND 7/10 3 ULP: 7 distinct results, up to 3 ULP apart."


def _fault(column: Column) -> Verdict | None:
    if column.stopped is not None and column.stopped.verdict != Verdict.UNSUPPORTED:
        return column.stopped.verdict
    return Verdict.NONDETERMINISTIC if column.varies and expects_determinism(column.case) else None


def determinism(
    settings: Settings,
    paths: Sequence[str],
    ops: Sequence[str] | None,
    dtypes: Sequence[str] | None,
    threads: Sequence[int],
    runs: int,
    fresh: int,
) -> int:
    menu = select(ops, dtypes or (None if paths else ["float32"]))
    cases, bad_files = corpus.load_all(paths, settings.max_elements)
    cases = {k: c for k, c in cases.items() if c.dtype in menu.get(c.op, ())}
    if not paths:
        cases = {f"{op} {dtype}": large_case(op, dtype) for op in menu for dtype in menu[op]}
    console = terminal.make_console()
    faults: list[Verdict] = []
    cells: list[dict[str, Any]] = []
    with available(settings.backends, settings.limits) as runners:
        ledger = Ledger(
            settings.make_out(), lambda id, found: terminal.announce(console, id, found)
        )
        ledger.introduce({runner.backend.name: runner.description.version for runner in runners})
        for label in list(cases):
            case = cases.pop(label)  # Its arrays go with it.
            report.show_heading(console, Path(label).stem, case)
            ledger.tally.count_case(case)
            for runner in (r for r in runners if settings.backends or r.backend.accountable):
                own = list(columns(runner, case, threads, runs, fresh))
                report.show_backend(console, own)
                cells += report.entries(label, own)
                ledger.tally.backends[runner.backend.name]["compared"] += any(c.cells for c in own)
                faulty = [column for column in own if _fault(column)]
                faults += filter(None, map(_fault, faulty))
                for column in faulty[:1]:
                    repeated = replace(column.case, repeats=FLAKY_REPEATS if column.varies else 1)
                    Investigator(runner, ledger, settings.max_ulp).replay(repeated)
            text = json.dumps({"format": 1, "cells": cells}, indent=1)
            write_whole(ledger.out / "determinism.json", text + "\n")
    ledger.write_summary(complete=True)
    terminal.say(console, f"{_LEGEND} See {ledger.out}")
    for error in bad_files:
        complain(error)
    if not cells and not faults and not bad_files:
        complain("nothing was compared: no backend ran a case")
        return INCOMPLETE
    return BAD_INPUT if bad_files else FINDINGS if any(map(settings.fails_on, faults)) else CLEAN
