"""Running one case many times, under each setting, and comparing the bits."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from ulpfuzz.arithmetic.ulp import furthest_apart
from ulpfuzz.backends.base import Backend
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.workers.execution import Execution
from ulpfuzz.workers.runner import Runner


@dataclass
class Cell:
    """One output under one setting."""

    digests: list[bytes] = field(default_factory=list)
    """Of each run, in order."""
    spread_ulps: float = 0
    """The furthest that an element of any run lay from the first run's."""

    @property
    def distinct(self) -> int:
        return len(set(self.digests))


@dataclass(frozen=True)
class Column:
    backend: Backend
    case: Case
    """With this column's route, mode and thread count."""
    runs: int
    """In one process. The rest of each cell's runs had another process each."""
    cells: dict[str, Cell]
    stopped: Execution | None = None
    """The run that was unsupported or failed, if one was."""

    def only_between_processes(self, output: str) -> bool:
        cell = self.cells[output]
        return cell.distinct > 1 and len(set(cell.digests[: self.runs])) == 1

    @property
    def varies(self) -> bool:
        return any(cell.distinct > 1 for cell in self.cells.values())


def _digest(values: Array) -> bytes:
    if values.dtype.kind == "f" and np.isnan(values).any():
        values = np.where(np.isnan(values), np.nan, values)  # One NaN is as good as another.
    return hashlib.sha1(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data).digest()


@contextmanager
def further_processes(runner: Runner, count: int) -> Iterator[list[Runner]]:
    """They serve every case, since a worker takes a second to start on a GPU."""
    with ExitStack() as ends:
        others = [runner.twin(runner.backend) for _ in range(count)]
        for other in others:
            ends.callback(other.refresh)
        yield others


def _column(runner: Runner, case: Case, runs: int, others: Sequence[Runner]) -> Column:
    for route in runner.routes(case):
        case = replace(case, route=route or None)
        (first,) = runner.execute(case)
        if first.verdict != Verdict.UNSUPPORTED:
            break
    cells, execution = {name: Cell() for name in first.outputs}, first
    for number, own in enumerate([*[runner] * runs, *others]):
        if number and first.program:
            execution = own.execute_again(case, first)
        if execution.verdict is not None:
            return Column(runner.backend, case, runs, {}, execution)
        for name in cells.keys() & execution.outputs.keys():
            cell, (values, dtype) = cells[name], execution.outputs[name]
            cell.digests.append(_digest(values))
            if cell.digests[-1] != cell.digests[0]:
                cell.spread_ulps = max(
                    cell.spread_ulps, furthest_apart(values, first.outputs[name][0], dtype)
                )
    return Column(runner.backend, case, runs, cells)


def columns(
    runner: Runner, case: Case, threads: Sequence[int], runs: int, others: Sequence[Runner]
) -> Iterator[Column]:
    """One for each combination of the settings that the backend has."""
    backend = runner.backend
    modes = (False, True) if backend.has_deterministic_mode else (False,)
    for mode, count in itertools.product(modes, threads if backend.has_threads else (1,)):
        yield _column(
            runner, replace(case, deterministic=mode, threads=count, repeats=1), runs, others
        )


def depends_on_threads(own: Sequence[Column], output: str) -> bool:
    """Whether settings that each repeat exactly, and differ only in threads, give other bits."""
    steady = [c for c in own if output in c.cells and c.cells[output].distinct == 1]
    modes = (
        {c.cells[output].digests[0] for c in steady if c.case.deterministic == mode}
        for mode in (False, True)
    )
    return any(len(digests) > 1 for digests in modes)
