"""`ulpfuzz run`."""

import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ulpfuzz.report import terminal, words
from ulpfuzz.search.campaign import run_campaign
from ulpfuzz.search.lane import Plan
from ulpfuzz.search.stream import VALUE_SETS
from ulpfuzz.strategies.draw import select, selects
from ulpfuzz.triage.corpus import load_all
from ulpfuzz.triage.folder import make_folder
from ulpfuzz.triage.knownfile import load_known
from ulpfuzz.triage.ledger import Ledger

from .closing import close
from .settings import Settings

_MOST_WORKERS = 8
"""By default. Each holds its own copy of every framework, about a gigabyte."""
_DEFAULT_SECONDS = 60.0
_CLOSING_SECONDS = 1.0
_REPORT_SECONDS = 60
"""How stale the reports of a run that is killed can be. Its summary has every new finding."""
_STOP_SECONDS = 3


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _stop_on_signals(ledger: Ledger) -> Iterator[list[float]]:
    """Yields the times at which signals arrive."""
    times: list[float] = []

    def stop(number: int, frame: object) -> None:
        ledger.stopping = True
        times.append(time.monotonic())

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield times
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run(settings: Settings, started: float) -> int:
    menu = select(settings.ops, settings.dtypes)
    entries = load_known(settings.known, settings.max_elements)
    folder = None if settings.corpus is None else make_folder(Path(settings.corpus))
    saved, bad_files = load_all([str(folder)] if folder else [], settings.max_elements)
    seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
    lanes, cases = settings.workers or min(_cores(), _MOST_WORKERS), settings.cases
    seconds = settings.time or (None if cases else _DEFAULT_SECONDS)
    plan = Plan(
        seed,
        min(lanes, -(-cases // VALUE_SETS)) if cases else lanes,
        None if seconds is None else started + seconds - _CLOSING_SECONDS,
        cases,
        settings.ops,
        settings.dtypes,
        settings.backends,
        [case for case in dict.fromkeys(saved.values()) if selects(menu, case.op, case.dtype)],
        settings.max_ulp,
        settings.limits,
    )
    console = terminal.make_console()
    announce = partial(terminal.announce, console)
    ledger = Ledger(settings.make_out(), announce, seed, folder, settings.fail_on)
    ledger.expect(entries, lambda e: selects(menu, e.op, e.case.dtype if e.case else None))
    with _stop_on_signals(ledger) as signals:
        terminal.say(
            console, f"Seed {seed}, {words.count(plan.lanes, 'worker')}, writing to {ledger.out}"
        )
        ledger.write_summary(complete=False)
        with terminal.Progress(console, seconds, cases) as progress:
            due = time.monotonic() + _REPORT_SECONDS

            def tick() -> bool:
                nonlocal due
                progress.update(ledger.tally, list(ledger.versions), ledger.news)
                if time.monotonic() > due:
                    ledger.write_reports(complete=False)
                    due = time.monotonic() + _REPORT_SECONDS
                return not signals or (
                    len(signals) == 1 and time.monotonic() < signals[0] + _STOP_SECONDS
                )

            try:
                run_campaign(plan, ledger, tick)
            except BaseException:
                ledger.write_reports(complete=False)
                raise
        return close(console, ledger, settings, bad_files)
