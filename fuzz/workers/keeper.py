"""Keeping a worker for one backend: it is started, timed, and replaced when it dies or grows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ulpfuzz.backends import guard
from ulpfuzz.backends.base import Backend, Description
from ulpfuzz.oracle.verdict import Verdict
from ulpfuzz.strategies.case import Case

from .history import History
from .process import KILLED, ForkServer, Worker, WorkerDied, WorkerTimedOut

TIMEOUT = 5.0
MEMORY_GIB = 8.0
START_TIMEOUT = 300
_ENVIRONMENT_TIMEOUT = 30
_SECONDS_PER_STEP, _MOST_FOR_STEPS = 5e-6, 3600
"""Slow is not hung: a kernel written as Python loops takes about a fifth of this."""
_GROWTH = 1 << 29
"""A worker is replaced once it holds this many more bytes than it started with."""

Clock = Callable[[], float]
"""Returns the time in seconds."""


class BackendMissing(RuntimeError):
    """A backend that was asked for cannot run on this machine."""


class OutOfTime(Exception):
    """The run's time ended before a worker could answer, which says nothing about the case."""


@dataclass(frozen=True)
class Limits:
    timeout: float = TIMEOUT
    """Seconds before a small case counts as hung. Large cases and compilers get more."""
    memory_gib: float = MEMORY_GIB


class Keeper:
    def __init__(self, backend: Backend, server: ForkServer, limits: Limits) -> None:
        self.backend, self._server, self._limits = backend, server, limits
        self._worker: Worker | None = None
        self._history = History()
        self._start_memory, self._has_late_modules = 0, False
        self.clock: Clock = time.monotonic
        self.deadline = float("inf")
        """On that clock. A call that passes it raises `OutOfTime`."""
        self.patience = 1.0
        """Scales the time limit. Lowered while a known hang is being shrunk."""

    def _new_worker(self) -> Worker:
        return Worker(self._server, int(self._limits.memory_gib * 2**30))

    def _start(self) -> Description:
        backend, self._worker, self._history = self.backend, self._new_worker(), History()
        arguments = (
            str(backend.probe),
            backend.option,
            backend.prelude,
            guard.__file__,
            backend.fills,
        )
        try:
            found = self._call(self._worker, START_TIMEOUT, "start", *arguments)
        except (WorkerDied, WorkerTimedOut) as error:
            return Description(missing=f"its worker {error} while starting")
        self._start_memory = self._worker.memory
        return Description(**found)

    def _started(self) -> Description:
        found = self._start()
        return self._start() if KILLED in found.missing else found

    @cached_property
    def description(self) -> Description:
        description = self._started()
        if description.missing:
            self.refresh()
        return description

    @property
    def environment(self) -> str:
        """The framework's own account of itself, as its bug reports ask for it."""
        known, probe = self._server.environments, str(self.backend.probe)
        if probe not in known:
            worker = self._new_worker()
            try:
                reply = self._call(worker, _ENVIRONMENT_TIMEOUT, "environment", probe)
                known[probe] = reply["text"]
            except (WorkerDied, WorkerTimedOut):
                known[probe] = ""
            finally:
                worker.close()
        return known[probe]

    @property
    def outdated(self) -> bool:
        """Whether a module that the worker has imported was edited since."""
        return bool(self._call(self._ready_worker(), START_TIMEOUT, "outdated")["outdated"])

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
        if self._worker is None and (missing := self._started().missing):
            raise BackendMissing(f"{self.backend.name} stopped working: {missing}")
        assert self._worker is not None
        return self._worker

    @property
    def _patience(self) -> float:
        """After a hang the worker is new, and a GPU loads each kernel when it is first called."""
        return max(self.patience, 1) if self.description.gpu else self.patience

    def timeout(self, case: Case) -> float:
        base = self._limits.timeout * self.backend.slowness
        return base * self._patience + min(case.work * _SECONDS_PER_STEP, _MOST_FOR_STEPS)

    def _receive(self, worker: Worker, timeout: float) -> dict[str, Any]:
        left = self.deadline - self.clock()
        if left <= 0:
            worker.close()  # Its reply would be taken for the next call's.
            raise OutOfTime
        try:
            return worker.receive(min(timeout, left))
        except WorkerTimedOut:
            if left < timeout:
                raise OutOfTime from None
            raise

    def _call(self, worker: Worker, timeout: float, method: str, *arguments: object) -> Any:
        worker.send(method, *arguments)
        return self._receive(worker, timeout)

    def _load_for(self, cases: Sequence[Case]) -> None:
        """Move to a worker that has the slow imports. During a call they would look like a hang."""
        late = any(case.tangents or case.deterministic for case in cases)
        if late and not self._has_late_modules and self.description.late_modules:
            self._server.load(self.description.late_modules)
            self._has_late_modules = True
            self.refresh()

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
        return verdict, str(reply["printed"])
