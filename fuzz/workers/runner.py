"""Running cases on one backend, in a worker that is replaced when it dies or grows."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ulpfuzz.arithmetic.rounding import TRAITS
from ulpfuzz.backends import BUILT_IN, DEFAULT, resolve
from ulpfuzz.backends.base import Backend, Description, Program, Unsupported
from ulpfuzz.backends.kernel_file.backend import KernelFile
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import Array
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.ops import OPS

from .process import InternalError, Nursery, Worker, WorkerDied, WorkerTimedOut

TIMEOUT = 5.0
MEMORY_GIB = 8.0
_START_TIMEOUT = 300
_ENVIRONMENT_TIMEOUT = 30
_SECONDS_PER_STEP = 5e-6
"""Slow is not hung: a kernel written as Python loops takes about a fifth of this."""
_GROWTH = 1 << 29
"""A worker is replaced once it holds this many more bytes than it started with."""


class BackendMissing(RuntimeError):
    """A backend that was asked for cannot run on this machine."""


class OutOfTime(Exception):
    """The run's time ended while a case was in a worker, which says nothing about the case."""


@dataclass(frozen=True)
class Limits:
    timeout: float = TIMEOUT
    """Seconds before a small case counts as hung. Large cases and compilers get more."""
    memory_gib: float = MEMORY_GIB


@dataclass(frozen=True)
class Execution:
    """What came of one route to an op."""

    route: str
    verdict: Verdict | None = None
    """None if there are outputs to judge."""
    message: str = ""
    program: Program | None = None
    outputs: Mapping[str, tuple[Array, str]] = field(default_factory=dict)
    """Each array, and the dtype that it had in the backend."""
    kernels: tuple[str, ...] = ()
    log: Sequence[str] = ()
    """What the library itself printed of the kernels."""


class Runner:
    def __init__(self, backend: Backend, nursery: Nursery, limits: Limits) -> None:
        self.backend, self._nursery, self._limits = backend, nursery, limits
        self._worker: Worker | None = None
        self._contrast: Runner | None = None
        self._start_memory = 0
        self.deadline = float("inf")
        """On the monotonic clock. A call that passes it raises `OutOfTime`."""
        self.patience = 1.0
        """Scales the time limit. Lowered while a known hang is being shrunk."""

    def _new_worker(self) -> Worker:
        return Worker(self._nursery, int(self._limits.memory_gib * 2**30))

    def _start(self) -> Description:
        backend, self._worker = self.backend, self._new_worker()
        arguments = str(backend.probe), backend.option, backend.prelude
        try:
            found = self._worker.call("start", *arguments, timeout=_START_TIMEOUT)
        except (WorkerDied, WorkerTimedOut) as error:
            return Description(missing=f"its worker {error} while starting")
        self._start_memory = self._worker.memory
        return Description(**found)

    @cached_property
    def description(self) -> Description:
        description = self._start()
        if description.missing:
            self.refresh()
        return description

    @cached_property
    def traits(self) -> frozenset[str]:
        return self.backend.traits | self.description.traits

    def contrast(self) -> "Runner | None":
        """For the backend's `contrast` variant, if it has one that works here."""
        if self._contrast is None and self.backend.contrast:
            self._contrast = Runner(BUILT_IN[self.backend.contrast[1]], self._nursery, self._limits)
        if self._contrast is None or self._contrast.description.missing:
            return None
        self._contrast.deadline, self._contrast.patience = self.deadline, self.patience
        return self._contrast

    @property
    def environment(self) -> str:
        """The framework's own account of itself, as its bug reports ask for it."""
        accounts, probe = self._nursery.environments, str(self.backend.probe)
        if probe not in accounts:
            worker = self._new_worker()
            try:
                accounts[probe] = self._call(worker, _ENVIRONMENT_TIMEOUT, "environment", probe)[
                    "text"
                ]
            except (WorkerDied, WorkerTimedOut):
                accounts[probe] = ""
            finally:
                worker.close()
        return accounts[probe]

    def refresh(self) -> None:
        """Run the next case in a process that has run nothing."""
        if self._worker is not None:
            self._worker.close()
        self._worker = None

    def _ready_worker(self) -> Worker:
        worker = self._worker
        room = min(_GROWTH, (self._limits.memory_gib * 2**30 - self._start_memory) / 2)
        if worker and (not worker.alive or worker.memory > self._start_memory + max(room, 0)):
            self.refresh()
        if self._worker is None and (missing := self._start().missing):
            raise BackendMissing(f"{self.backend.name} stopped working: {missing}")
        assert self._worker is not None
        return self._worker

    def timeout(self, case: Case) -> float:
        base = self._limits.timeout * self.backend.slowness
        return base * self.patience + case.work * _SECONDS_PER_STEP

    def _call(
        self, worker: Worker, timeout: float, method: str, *arguments: object
    ) -> dict[str, Any]:
        left = self.deadline - time.monotonic()
        try:
            return worker.call(method, *arguments, timeout=min(timeout, max(left, 0.05)))
        except WorkerTimedOut:
            if left < timeout:
                raise OutOfTime from None
            raise

    def execute(self, case: Case) -> list[Execution]:
        """Run the route that the case names, or else every route."""
        return [self.execute_route(case, route) for route in self.routes(case)]

    def routes(self, case: Case) -> tuple[str, ...]:
        return (
            (case.route,)
            if case.route and case.route in self.backend.routes
            else self.backend.routes
        )

    def execute_route(self, case: Case, route: str) -> Execution:
        refusal = ""
        try:
            for program in self.backend.programs(case, route, self.description):
                execution = self.run(case, program, route)
                if execution.verdict != Verdict.UNSUPPORTED:
                    return execution
                refusal = execution.message
        except Unsupported as error:
            refusal = str(error)
        return Execution(route, Verdict.UNSUPPORTED, refusal)

    def rerun(self, first: Execution, cases: Sequence[Case]) -> list[Execution]:
        """Run the program that has just given `first` on other values, in one message.

        The result stops short of a case that raises. After a crash or a hang, it is empty.
        """
        assert first.program is not None
        programs = [first.program.with_values_of(case) for case in cases]
        timeout = self.timeout(cases[0]) + len(cases) * cases[0].work * _SECONDS_PER_STEP
        value_sets = [program.arguments for program in programs]
        try:
            reply = self._call(
                self._ready_worker(), timeout, "rerun", first.program.source, value_sets
            )
        except (WorkerDied, WorkerTimedOut):
            return []
        return [
            Execution(first.route, None, "", program, outputs, first.kernels, first.log)
            for program, found in zip(programs, reply["results"], strict=False)
            for outputs in [{name: found[name] for name in first.outputs if name in found}]
        ]

    def run(self, case: Case, program: Program, route: str) -> Execution:
        worker, timeout = self._ready_worker(), self.timeout(case)
        try:
            reply = self._call(worker, timeout, "run", program.source, dict(program.arguments))
        except WorkerDied as error:
            return Execution(route, Verdict.CRASH, f"the worker {error}", program)
        except WorkerTimedOut as error:
            return Execution(route, Verdict.HANG, f"the worker {error}", program)
        if "raised" in reply:
            message = f"{reply['raised']}: {reply['message']}"
            refused = self.backend.refuses(message, case, program)
            return Execution(
                route, Verdict.UNSUPPORTED if refused else Verdict.ERROR, message, program
            )
        proven = self.backend.proven(reply["outputs"], reply["kernels"])
        if not proven:
            return Execution(route, Verdict.UNSUPPORTED, f"{self.backend.name} did not compute it")
        outputs = {name: reply["outputs"][name] for name in proven}
        kernels = tuple(dict.fromkeys(reply["kernels"]))
        return Execution(route, None, "", program, outputs, kernels, reply["log"])

    def run_script(self, path: Path, timeout: float) -> tuple[Verdict, str]:
        """Run a repro in a process of its own. `WRONG` stands for its own exit status of 1."""
        worker = self._new_worker()
        try:
            reply = self._call(worker, timeout, "script", str(path))
        except WorkerDied as error:
            return Verdict.CRASH, str(error)
        except WorkerTimedOut as error:
            return Verdict.HANG, str(error)
        finally:
            worker.close()
        verdict = {0: Verdict.PASS, 1: Verdict.WRONG}.get(reply["status"], Verdict.ERROR)
        return verdict, str(reply["printed"] if verdict != Verdict.ERROR else reply["status"])


@contextmanager
def started(
    backends: Sequence[Backend], limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """A runner for each backend, present or not. Backends of one framework share its import."""
    nurseries: dict[tuple[str, ...], Nursery] = {}
    runners = []
    try:
        for backend in backends:
            if backend.modules not in nurseries:
                nurseries[backend.modules] = Nursery(
                    backend.modules, python or backend.python() or sys.executable
                )
            runners.append(Runner(backend, nurseries[backend.modules], limits))
        yield runners
    finally:
        for runner in runners:
            with suppress(InternalError):
                runner.refresh()
        for nursery in nurseries.values():
            nursery.close()


@contextmanager
def available(
    names: Sequence[str] | None, limits: Limits, python: str | None = None
) -> Iterator[list[Runner]]:
    """Runners for the named backends, which must all work; by default, for those that do."""
    with started(resolve(names) if names else DEFAULT, limits, python) as runners:
        for runner in runners if names else ():
            _require(runner)
        yield [runner for runner in runners if not runner.description.missing]


def _require(runner: Runner) -> None:
    backend, description = runner.backend, runner.description
    if not isinstance(backend, KernelFile):
        if description.missing:
            raise BackendMissing(f"{backend.name} is missing: {description.missing}")
        return
    if description.missing:
        raise UsageError(f"{backend.origin}: cannot be loaded: {description.missing}")
    for trait in description.traits - set(TRAITS):
        raise UsageError(f"{backend.origin}: TRAITS: {unknown('trait', trait, TRAITS)}")
    if not any(name in OPS for name in description.functions):
        names = [name for name in description.functions if not name.startswith("_")]
        hint = f": {unknown('op', names[-1], OPS)}" if names else ""
        raise UsageError(f"{backend.origin}: no function is named after an op{hint}")
