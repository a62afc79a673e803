"""What the judge asks of PyTorch, in workers that run no backend's kernels.

One traces snippets and makes sampled runs. Another draws from OpInfo, whose import changes
PyTorch's settings.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from ulpfuzz.backends import EAGER
from ulpfuzz.backends.base import Backend, Description, Unsupported
from ulpfuzz.oracle.runs import Run
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.functions import Function
from ulpfuzz.strategies.graph import Graph, Inputs, Interface, Params, digest
from ulpfuzz.strategies.sample import Sample
from ulpfuzz.strategies.storage import DENSE

from .process import ForkServer, InternalError, Worker, WorkerDied, WorkerTimedOut

_TIMEOUT, _SMALL_TIMEOUT, _SECONDS_PER_STEP = 300, 10, 1e-5
"""A drawn case must not take the rest of the run. `zeta` counts up from any negative operand."""
_MOST_BYTES = 3 << 29
_TRACING, _OPINFO = "ulpfuzz.backends.functions.tracing", "ulpfuzz.backends.functions.opinfo"
_LATE_MODULES = (_TRACING, "torch._decomp", "torch._dynamo", "scipy.special")


class NoOpInfo(Exception):
    pass


def _import(name: str) -> dict[str, Any]:
    resolve_name(name)
    return {}


def _answered(name: str, *arguments: object) -> dict[str, Any]:
    """Runs in the worker."""
    try:
        return {"answer": resolve_name(name)(*arguments)}
    except CaseError as error:
        return {"error": error}


def _plain(case: Case) -> Case:
    """The same values, dense and contiguous, since PyTorch's faults of layout must not enter."""
    tensors = {
        name: replace(own, data=own.array, strides=None, offset=0, storage=DENSE)
        for name, own in case.tensors.items()
    }
    return case.with_tensors(tensors, threads=1, deterministic=False, after=(), in_place=False)


class PyTorchWorkers:
    def __init__(self, server_for: Callable[[Backend], ForkServer], memory_limit: int) -> None:
        self._server_for, self._memory_limit = server_for, memory_limit
        self._workers: dict[bool, Worker] = {}
        """By whether it has OpInfo."""

    def _ask(self, name: str, *arguments: object, timeout: float = _TIMEOUT) -> Any:
        key, server = name.startswith(_OPINFO), self._server_for(EAGER)
        if (worker := self._workers.get(key)) and worker.memory > _MOST_BYTES:
            worker.close()
        if worker is None or not worker.alive:
            if name.startswith((_TRACING, _OPINFO)):  # A varied argument may crash a worker.
                server.load(_LATE_MODULES)
            worker = self._workers[key] = Worker(server, self._memory_limit)
            # Its imports must not count against a small case's time.
            worker.call("apply", _import, name, timeout=_TIMEOUT)
        reply = worker.call("apply", _answered, name, *arguments, timeout=timeout)
        if "error" in reply:
            raise reply["error"]
        return reply["answer"]

    def samples(self, name: str, dtype: str, seed: int, count: int) -> list[Sample]:
        """Raises `NoOpInfo`."""
        try:
            return list(self._ask(f"{_OPINFO}:samples", name, dtype, seed, count))
        except (WorkerDied, WorkerTimedOut):
            return []
        except InternalError as error:
            reason = str(error).strip().rpartition("\n")[2]
            raise NoOpInfo(f"PyTorch's OpInfo cannot be imported: {reason}") from None

    def table(self) -> dict[str, Function]:
        return dict(self._ask(f"{_OPINFO}:table"))

    def why_no_sample(self, name: str, dtype: str) -> str:
        return str(self._ask(f"{_OPINFO}:why_no_sample", name, dtype))

    def trace(self, interface: Interface, inputs: Inputs, params: Params) -> tuple[Graph, Inputs]:
        """Of a snippet. Raises `CaseError` for what PyTorch refuses."""
        given = {k: replace(t) for k, t in inputs.items() if not k.startswith("grad_output")}
        try:
            question = interface, given, dict(params)
            graph = self._ask(f"{_TRACING}:graph_of", *question, timeout=_SMALL_TIMEOUT)
        except (WorkerDied, WorkerTimedOut) as error:
            raise CaseError("", f"the worker that ran its reference {error}") from None
        return replace(graph, traced_on=digest(given.values(), params), retrace=self.trace), inputs

    def renewed(self, case: Case) -> Case:
        """A saved snippet, with its reference as this PyTorch has it. Raises `CaseError`."""
        assert case.graph is not None
        if case.graph.retrace == self.trace:
            return case
        return replace(case, graph=replace(case.graph, traced_on="", retrace=self.trace))

    def sample(
        self, case: Case, traits: frozenset[str], numbers: Sequence[int], seconds: float
    ) -> list[Run]:
        with suppress(Unsupported, WorkerDied, WorkerTimedOut):
            name, given = f"{_TRACING}:runs_of", list[object]([case])
            if not case.snippet:
                program = next(EAGER.programs(plain := _plain(case), "", Description()))
                name = "ulpfuzz.backends.sampling.runs:graph_runs"
                given = [f"{EAGER.prelude}\n{program.source}", dict(program.arguments), plain]
            timeout = min(seconds, _TIMEOUT, _SMALL_TIMEOUT + case.work * _SECONDS_PER_STEP)
            return list(self._ask(name, *given, traits, list(numbers), timeout=timeout))
        return [{}] * len(numbers)

    def refresh(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
