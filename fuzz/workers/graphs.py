"""Sampled runs of a drawn graph, in a PyTorch worker that runs nothing else."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name

from ulpfuzz.backends import SAMPLER
from ulpfuzz.backends.base import Backend, Description, Unsupported
from ulpfuzz.oracle.runs import Run
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.storage import DENSE

from .process import ForkServer, Worker, WorkerDied, WorkerTimedOut

_TIMEOUT = 300


class _Remote:
    """Unpickles as a function of a module that only the worker imports."""

    def __reduce__(self) -> tuple[object, ...]:
        return resolve_name, ("ulpfuzz.backends.sampling.runs:graph_runs",)


def _plain(case: Case) -> Case:
    """The same values, dense and contiguous, since PyTorch's faults of layout must not enter."""
    tensors = {
        name: replace(own, data=own.array, strides=None, offset=0, storage=DENSE)
        for name, own in case.tensors.items()
    }
    return case.with_tensors(tensors, threads=1, deterministic=False, after=(), in_place=False)


class GraphSampler:
    def __init__(self, server_for: Callable[[Backend], ForkServer], memory_limit: int) -> None:
        self._server_for, self._memory_limit = server_for, memory_limit
        self._worker: Worker | None = None

    def sample(
        self, case: Case, traits: frozenset[str], numbers: Sequence[int], seconds: float
    ) -> list[Run]:
        backend = SAMPLER
        with suppress(Unsupported, WorkerDied, WorkerTimedOut):
            program = next(backend.programs(plain := _plain(case), "", Description()))
            if self._worker is None or not self._worker.alive:
                self._worker = Worker(self._server_for(backend), self._memory_limit)
            source = f"{backend.prelude}\n{program.source}"
            call = _Remote(), source, dict(program.arguments), plain, traits, list(numbers)
            reply = self._worker.call("apply", *call, timeout=min(seconds, _TIMEOUT))
            return list(reply["runs"])
        return [{}] * len(numbers)

    def refresh(self) -> None:
        if self._worker is not None:
            self._worker.close()
        self._worker = None
