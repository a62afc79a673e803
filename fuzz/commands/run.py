"""`ulpfuzz run`."""

import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ulpfuzz.campaign.cluster import run_on_cluster
from ulpfuzz.campaign.local import run_campaign
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Ledger
from ulpfuzz.files.corpus import load_all
from ulpfuzz.files.folder import make_folder
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.files.settings import Settings
from ulpfuzz.generation.stream import VALUE_SETS
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.draw import select, selects

from .harness import close

_WORKER_BYTES = 3 << 29
"""Each holds its own copy of every framework."""
_DEFAULT_SECONDS = 60.0
_CLOSING_SECONDS = 1.0
_REPORT_SECONDS = 60
"""How stale the reports of a run that is killed can be. Its summary has every new finding."""
_STOP_SECONDS = 2


def _cores() -> int:
    """As many as the memory allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):  # A container's limit.
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(min(cores or 1, memory // _WORKER_BYTES), 1)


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
    saved, bad_files = load_all(
        [*([str(folder)] if folder else []), *settings.around], settings.max_elements
    )
    seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
    lanes, cases = settings.workers or _cores(), settings.cases
    seconds = settings.time or (None if cases else _DEFAULT_SECONDS)
    plan = Plan(
        seed,
        None if seconds is None else started + seconds - _CLOSING_SECONDS,
        cases,
        settings.ops,
        settings.dtypes,
        settings.backends
        and [
            str(Path(n).resolve()) if n.endswith(".py") and settings.scheduler else n
            for n in settings.backends
        ],
        [case for case in dict.fromkeys(saved.values()) if selects(menu, case.op, case.dtype)],
        settings.max_ulp,
        settings.limits,
    )
    shard, shards = settings.shard or (1, 1)
    plan = plan.part(shard - 1, shards)
    lanes = min(lanes, -(-cases // (VALUE_SETS * shards))) if cases else lanes
    console = terminal.make_console()
    announce = partial(terminal.announce, console)
    ledger = Ledger(settings.make_out(), announce, seed, folder, settings.fail_on)
    ledger.header |= {"shard": f"{shard}/{shards}"} if settings.shard else {}
    ledger.expect(entries, lambda e: selects(menu, e.op, e.case.dtype if e.case else None))
    with _stop_on_signals(ledger) as signals:
        where = settings.scheduler or words.count(lanes, "worker")
        terminal.say(console, f"Seed {seed}, {where}, writing to {ledger.out}")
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
                if settings.scheduler:
                    lost = run_on_cluster(settings.scheduler, plan, settings.workers, ledger, tick)
                    ledger.header["lost_workers"] = lost
                    for worker in lost:
                        terminal.say(console, f"Lost {worker}; another worker took over")
                else:
                    run_campaign(plan, lanes, ledger, tick)
            except BaseException:
                ledger.write_reports(complete=False)
                raise
        return close(console, ledger, settings, bad_files)
