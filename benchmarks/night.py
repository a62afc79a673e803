"""A long run on two workers, whose processes are killed as it goes: here, and on Dask."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random
from typing import Any

import psutil

from ulpfuzz import load_case
from ulpfuzz.report.markdown import table

from .campaign import cpu_seconds, megabytes

_SAMPLE_SECONDS, _AFTERWARDS = 10, 120
Victims = Callable[[], Sequence[psutil.Process]]


@contextmanager
def _running(folder: str, *words: object) -> Iterator[psutil.Popen]:
    line = [sys.executable, "-m", *map(str, words)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(line, cwd=folder, **quiet)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            process.terminate()
        process.wait()


def _family(roots: Sequence[psutil.Process]) -> list[psutil.Process]:
    return [process for root in roots for process in (root, *root.children(recursive=True))]


def _summary(out: Path) -> dict[str, Any]:
    path = out / "summary.json"
    return json.loads(path.read_text()) if path.exists() else {"cases": 0, "findings": []}


def _generation(root: psutil.Process, depth: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        below = (p for own in root.children() for p in _generation(own, depth - 1))
        return list(below) if depth else [root]
    return []


def _watched(
    roots: Sequence[psutil.Process], out: Path, minutes: int, stretch: int, victims: list[Victims]
) -> tuple[str, set[str]]:
    """Kill one of each kind of victim in turn, three times in each stretch of minutes.

    Returns a row for each stretch, and the ids of all findings that the summary ever had.
    """
    start, rng, turns = time.monotonic(), Random(0), itertools.cycle(victims)
    rows, seen, cases, cpu = [], set(), 0, 0.0
    for first in range(0, minutes, stretch):
        memory, kills, spent = [], 0, 0.0
        while (into := (time.monotonic() - start) / 60 - first) < stretch:
            assert roots[0].poll() is None, "the run has ended"
            memory.append(megabytes(family := _family(roots)))
            earlier, cpu = cpu, cpu_seconds(family)
            spent += max(cpu - earlier, 0)  # The time of a killed searcher's children drops out.
            # Examining may yet put any other finding into another row.
            examined = (f for f in _summary(out)["findings"] if f.get("examined"))
            seen |= {f["id"] for f in examined if f["status"] == "new"}
            if into > (kills + 0.5) * stretch / 3 and (own := next(turns)()):
                with suppress(psutil.Error):
                    rng.choice(own).kill()
                    kills += 1
            time.sleep(_SAMPLE_SECONDS)
        before, cases = cases, _summary(out)["cases"]
        spread = (f"{pick(memory):,.0f}" for pick in (statistics.median, max))
        rate = f"{(cases - before) / spent:,.0f}"
        rows.append([f"{first} to {first + stretch}", str(kills), rate, *spread])
    return table(["Minutes", "Kills", "Cases a CPU-second", "Median MB", "Most MB"], rows), seen


def _kept(out: Path, seen: set[str]) -> str:
    new = {f["id"]: f for f in _summary(out)["findings"] if f["status"] == "new"}
    for finding in new.values():
        load_case(out / finding["case"])
    return (
        f"Of {len(seen)} new findings that were seen on the way, {len(seen - set(new))} are lost."
    )


def _run(minutes: int, out: str) -> list[object]:
    """With no known list, so that there are findings to lose."""
    shared = "--seed", 1, "--corpus", "corpus"
    return ["ulpfuzz", "run", "--time", f"{minutes}m", "--out", out, *shared]


def night(minutes: int = 60, stretch: int = 10) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with _running(folder, *_run(minutes + 10, "out"), "--workers", 2) as run:
            # The workers, the searchers, and the processes between them that fork the workers.
            victims: list[Victims] = [lambda n=n: _generation(run, n) for n in (3, 1, 2)]
            rows, seen = _watched([run], out := Path(folder, "out"), minutes, stretch, victims)
            family = _family([run])
            run.kill()
            left = psutil.wait_procs(family, 10)[1]
        saved = len(list(Path(folder, "corpus").glob("*.json")))
        with _running(folder, *_run(1, "next"), "--workers", 2) as run:
            status = run.wait()
        return (
            f"{rows}\n\nThe command was then killed, and left {len(left)} processes."
            f" {_kept(out, seen)} {len(_summary(out)['unconfirmed'])} failures did not recur."
            f" The next run, on its corpus of {saved} cases, exited with {status}."
        )


def cluster(minutes: int = 10, stretch: int = 5) -> str:
    local = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
    shared = "--scheduler-file", "scheduler.json", *local
    with (
        tempfile.TemporaryDirectory() as folder,
        _running(folder, "dask", "scheduler", "--port", 0, *shared) as scheduler,
        _running(folder, "dask", "worker", "--nworkers", 2, "--nthreads", 1, *shared) as nanny,
    ):

        def workers() -> list[psutil.Process]:
            return [own for own in nanny.children() if own.children()]

        time.sleep(_SAMPLE_SECONDS)
        address = json.loads(Path(folder, "scheduler.json").read_text())["address"]
        with _running(folder, *_run(minutes + 1, "out"), "--scheduler", address) as run:
            out = Path(folder, "out")
            rows, seen = _watched([run, scheduler, nanny], out, minutes, stretch, [workers])
            status = run.wait(_AFTERWARDS)
        lost = len(_summary(out)["lost_workers"])
        return f"{rows}\n\nIt lost {lost} workers, and exited with {status}. {_kept(out, seen)}"
