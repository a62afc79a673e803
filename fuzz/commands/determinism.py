"""`ulpfuzz determinism`."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ulpfuzz.analyses.batches import invariance
from ulpfuzz.analyses.determinism import Column, columns, further_processes
from ulpfuzz.arithmetic.traits import BATCH_INVARIANT
from ulpfuzz.checking import expects_determinism
from ulpfuzz.files import corpus
from ulpfuzz.files.settings import Settings
from ulpfuzz.findings.confirming import FLAKY_REPEATS
from ulpfuzz.oracle.judge import Judge
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.report import determinism as report
from ulpfuzz.report import terminal
from ulpfuzz.strategies.draw import large_case, select, selects
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.files import write_whole
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.workers.runner import Runner
from ulpfuzz.workers.starting import available

from .harness import Harness

_LEGEND = (
    "\nD 10: the same bits in 10 runs. ND 7/10 3 ULP: 7 distinct results, up to 3 ULP apart."
    "\nBatch 1 ≠ 4: a row has other bits among 4 rows than alone."
)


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
    settings: Settings,
    paths: Sequence[str] | None,
    threads: Sequence[str] | None,
    runs: int,
    fresh: int,
) -> int:
    if runs + fresh < 2:
        raise UsageError("--runs: comparing needs two runs or more")
    counts = _counts(",".join(threads or ["1,2,8"]))
    menu = select(settings.ops, settings.dtypes or (None if paths else ["float32"]))
    cases, bad_files = corpus.load_all(paths or (), settings.max_elements)
    cases = {k: c for k, c in cases.items() if selects(menu, c.op, c.dtype)}
    if not paths:
        cases = {
            f"{op} {dtype}": large_case(op, dtype) for op in menu if op in OPS for dtype in menu[op]
        }
    harness = Harness(settings, bad_files, announces=True)
    console, tally = harness.console, harness.results.tally
    faults: list[Verdict] = []
    cells: list[dict[str, Any]] = []
    with harness.working(), ExitStack() as ends:
        runners = ends.enter_context(available(settings.backends, settings.limits))
        direct = harness.direct(runners)
        others = {own: ends.enter_context(further_processes(own, fresh)) for own in runners}
        for label in list(cases):
            case = cases.pop(label)  # Its arrays go with it.
            report.show_heading(console, Path(label).stem, case)
            tally.count_case(case)
            for runner in (r for r in runners if settings.backends or r.backend.accountable):
                own = list(columns(runner, case, counts, runs, others[runner]))
                steady = next((c.case for c in own if c.cells and not c.varies), None)
                batches = invariance(runner, steady, steady.route or "") if steady else None
                report.show_backend(console, own, batches)
                cells += report.entries(label, own, batches)
                if batches and batches.case and BATCH_INVARIANT in (*runner.traits, *case.traits):
                    faults.append(Verdict.NONDETERMINISTIC)
                    direct.check_on(runner, Judge(batches.case, settings.max_ulp))
                compared = any(column.cells or _fault(runner, column) for column in own)
                tally.count(runner.backend.name, case, compared)
                faulty = [column for column in own if _fault(runner, column)]
                faults += filter(None, (_fault(runner, column) for column in faulty))
                for column in faulty[:1]:
                    repeated = replace(column.case, repeats=FLAKY_REPEATS if column.varies else 1)
                    direct.check_on(runner, Judge(repeated, settings.max_ulp))
            text = json.dumps({"format": 1, "cells": cells}, indent=1)
            write_whole(harness.out / "determinism.json", text + "\n")
    terminal.say(console, f"{_LEGEND} See {harness.out}")
    return harness.finish(failed=any(fault in settings.fail_on for fault in faults))
