"""`ulpfuzz run`."""

import os
import secrets
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ulpfuzz.report import terminal, words
from ulpfuzz.search.campaign import run_campaign
from ulpfuzz.search.lane import Plan
from ulpfuzz.search.stream import VALUE_SETS
from ulpfuzz.strategies.draw import select
from ulpfuzz.triage.corpus import load_all
from ulpfuzz.triage.ledger import Ledger, make_folder

from .closing import close
from .settings import Settings

_MOST_WORKERS = 8
"""By default. Each holds its own copy of every framework, about a gigabyte."""
_CLOSING_SECONDS = 0.7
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


def run(
    settings: Settings,
    started: float,
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    ops: Sequence[str] | None,
    dtypes: Sequence[str] | None,
    workers: int | None,
    corpus: str | None,
) -> int:
    select(ops, dtypes)
    folder = None if corpus is None else make_folder(Path(corpus))
    saved, bad_files = load_all([str(folder)] if folder else [], settings.max_elements)
    wanted = [
        c for c in saved.values() if c.op in (ops or [c.op]) and c.dtype in (dtypes or [c.dtype])
    ]
    seed = secrets.randbelow(10**9) if seed is None else seed
    lanes = workers or min(_cores(), _MOST_WORKERS)
    plan = Plan(
        seed,
        min(lanes, -(-cases // VALUE_SETS)) if cases else lanes,
        None if seconds is None else started + seconds - _CLOSING_SECONDS,
        cases,
        ops,
        dtypes,
        settings.backends,
        wanted,
        settings.max_ulp,
        settings.limits,
    )
    console = terminal.make_console()
    ledger = Ledger(
        settings.make_out(), partial(terminal.announce, console), seed, folder, saved.values()
    )
    terminal.say(
        console, f"Seed {seed}, {words.count(plan.lanes, 'worker')}, writing to {ledger.out}"
    )
    with (
        _stop_on_signals(ledger) as signals,
        terminal.Progress(console, seconds, cases) as progress,
    ):

        def tick() -> bool:
            progress.update(ledger.tally, list(ledger.versions), len(ledger.hits))
            return not signals or (
                len(signals) == 1 and time.monotonic() < signals[0] + _STOP_SECONDS
            )

        try:
            run_campaign(plan, ledger, tick)
        finally:
            ledger.write_summary(complete=False)
    return close(console, ledger, settings, bad_files)
