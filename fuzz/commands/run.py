"""`ulpfuzz run`."""

import os
import secrets
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ulpfuzz.backends import is_file
from ulpfuzz.campaign.cluster import run_on_cluster
from ulpfuzz.campaign.gaps import misnamed, unexplored, unreplayed
from ulpfuzz.campaign.local import run_here
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Results
from ulpfuzz.campaign.schedule import SHARES
from ulpfuzz.campaign.store import NAME, Store
from ulpfuzz.files.corpus import load_all
from ulpfuzz.files.folder import make_folder
from ulpfuzz.files.settings import Settings
from ulpfuzz.report import terminal, words
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.draw import selects
from ulpfuzz.workers.device import fit_to_gpu

from .harness import Harness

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
def _stop_on_signals(results: Results) -> Iterator[list[float]]:
    """Yields the times at which signals arrive."""
    times: list[float] = []

    def stop(number: int, frame: object) -> None:
        results.stopping = True
        times.append(time.monotonic())

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield times
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _plan(settings: Settings, seconds: float | None, started: float, saved: Iterable[Case]) -> Plan:
    menu, backends = settings.menu, settings.backends
    if backends and settings.scheduler:
        backends = [str(Path(str(own)).resolve()) if is_file(own) else own for own in backends]
    shard, shards = settings.shard or (1, 1)
    return Plan(
        secrets.randbelow(10**9) if settings.seed is None else settings.seed,
        None if seconds is None else started + seconds - _CLOSING_SECONDS,
        settings.cases,
        settings.ops,
        settings.dtypes,
        backends,
        [case for case in dict.fromkeys(saved) if selects(menu, case.op, case.named_dtype)],
        settings.max_ulp,
        settings.limits,
        shard - 1,
        shards,
        largest=settings.largest,
    )


def _search(harness: Harness, settings: Settings, manager: Manager, seconds: float | None) -> None:
    console, results, plan = harness.console, harness.results, manager.plan
    searchers = settings.workers or _cores()
    if not (settings.workers or settings.scheduler):
        searchers = fit_to_gpu(searchers, settings.backends, settings.limits)
    if plan.cases:
        searchers = min(searchers, -(-plan.cases // (SHARES["drawn"].cases * plan.shards)))
    due = time.monotonic() + _REPORT_SECONDS
    with (
        _stop_on_signals(results) as signals,
        terminal.Progress(console, seconds, plan.cases) as progress,
    ):
        where = settings.scheduler or words.count(searchers, "worker")
        terminal.say(console, f"Seed {plan.seed}, {where}, writing to {harness.out}")

        def tick() -> bool:
            nonlocal due
            if progress.due:  # Each message of a searcher brings a tick.
                progress.update(results.tally, list(results.backends), results.news, manager.doing)
            harness.flush()
            if time.monotonic() > due:
                harness.write_reports()
                due = time.monotonic() + _REPORT_SECONDS
            return not signals or (
                len(signals) == 1 and time.monotonic() < signals[0] + _STOP_SECONDS
            )

        if not settings.scheduler:
            run_here(manager, searchers, tick)
            return
        lost = run_on_cluster(settings.scheduler, manager, settings.workers, tick)
        results.extra["lost_workers"] = lost
        for worker in lost:
            terminal.say(console, f"Lost {worker}; another worker took over")


def run(settings: Settings, started: float) -> int:
    folder = None if settings.corpus is None else make_folder(Path(settings.corpus))
    saved, bad_files = load_all(
        [*([str(folder)] if folder else []), *settings.around], settings.max_elements
    )
    seconds = settings.time or (None if settings.cases else _DEFAULT_SECONDS)
    plan = _plan(settings, seconds, started, saved.values())
    history = Path(settings.history) if settings.history else folder and folder / NAME
    store = Store(history)
    harness = Harness(settings, bad_files, seed=plan.seed, corpus=folder, announces=True)
    results, menu = harness.results, settings.menu
    results.extra |= {"shard": f"{plan.shard + 1}/{plan.shards}"} if settings.shard else {}
    results.expect(
        harness.known, lambda e: selects(menu, e.op, e.case.named_dtype if e.case else None)
    )
    with harness.working(), closing(store):
        _search(harness, settings, Manager(plan, results, store), seconds)
    if not results.tally.explored:
        harness.gaps.append(unexplored(results, seconds))
    left = [*unreplayed(results, plan), *(() if settings.ops else misnamed(results))]
    return harness.finish(searched=True, whole=not settings.shard, left=left)
