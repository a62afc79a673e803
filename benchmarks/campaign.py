"""Running a campaign, and counting the CPU time of all its processes."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from ulpfuzz.campaign.local import run_here
from ulpfuzz.campaign.manager import Manager
from ulpfuzz.campaign.plan import Plan
from ulpfuzz.campaign.results import Results
from ulpfuzz.campaign.store import Store
from ulpfuzz.files.knownfile import load_known
from ulpfuzz.report.summary import summary_of
from ulpfuzz.strategies.case import MAX_ELEMENTS

from .scope import DTYPES, OPS

_SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    in_backends: float
    """The part of `cpu` that the workers used, and the processes that fork them."""
    cases: int
    configs: int
    compared: dict[str, int]


def cpu_seconds(processes: Sequence[psutil.Process], reaped: bool = True) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[: 4 if reaped else 2])
    return total


def megabytes(processes: Sequence[psutil.Process]) -> float:
    """Memory that they share counts once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


@dataclass(frozen=True)
class Measured:
    summary: dict[str, Any]
    first: Sample
    """Once the first cases have run, so that start-up is left out, as it is for the baseline."""
    last: Sample

    def per_cpu_second(self, *backends: str) -> float:
        gained = sum(self.last.compared[name] - self.first.compared[name] for name in backends)
        return gained / (self.last.cpu - self.first.cpu)

    def rate(self, count: str, per: str = "cpu") -> float:
        def gain(name: str) -> float:
            return float(getattr(self.last, name) - getattr(self.first, name))

        return gain(count) / gain(per)


def expecting(plan: Plan, known: Sequence[str]) -> Results:
    results = Results(seed=plan.seed)
    results.expect(
        load_known(known, MAX_ELEMENTS),
        lambda e: e.op in OPS and bool(e.case and e.case.dtype in DTYPES),
    )
    return results


def measure(
    backends: Sequence[str],
    seed: int,
    seconds: float | None = None,
    cases: int | None = None,
    searchers: int = 1,
    known: Sequence[str] = (),
    ops: Sequence[str] | None = OPS,
    largest: float = math.inf,
) -> Measured:
    deadline, samples, ours = seconds and time.monotonic() + seconds, [], psutil.Process()
    plan = Plan(seed, deadline, cases, ops, ops and DTYPES, backends, largest=largest)
    results = expecting(plan, known)

    def tick() -> bool:
        tally, now = results.tally, time.monotonic()
        if tally.cases and not (samples and now < samples[-1].wall + _SAMPLE_SECONDS):
            own = ours.children()
            workers = [process for searcher in own for process in searcher.children(recursive=True)]
            compared = {name: tally.backends[name]["compared"] for name in results.versions}
            cpu = cpu_seconds([ours, *own], reaped=False) + (in_backends := cpu_seconds(workers))
            if not samples or in_backends >= samples[-1].in_backends:  # Or a searcher has ended.
                samples.append(Sample(now, cpu, in_backends, tally.cases, tally.configs, compared))
        return True

    run_here(Manager(plan, results, Store(None)), searchers, tick)
    assert not results.bugs, results.bugs[0]
    return Measured(summary_of(results, (), True), samples[0], samples[-1])
