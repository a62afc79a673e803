"""A run on a Dask cluster. Each task relays between one searcher and the manager here."""

import itertools
import logging
import pickle
import platform
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

from ulpfuzz.backends import DEFAULT, resolve
from ulpfuzz.backends.definition import Choice
from ulpfuzz.findings.evidence import MACHINE
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.device import fit_to_gpu
from ulpfuzz.workers.keeper import BackendMissing, Limits
from ulpfuzz.workers.process import InternalError
from ulpfuzz.workers.starting import started

from .jobs import Done, Ready
from .local import TICK, Tick, in_time
from .manager import Manager
from .plan import Plan
from .process import SearcherProcess

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 30
_ROLL_CALL_SECONDS = 1.0
_GATHER_SECONDS = 0.3
"""A message through the scheduler is slow, so replies wait this long for others."""

Survey = Mapping[str, Mapping[Choice, str]]
"""By worker and backend: why it is missing there, or an empty string."""
_Ask = Callable[[Collection[str]], Survey]


def _survey(names: Sequence[Choice], limits: Limits, release: str) -> dict[Choice, str]:
    """Runs on a worker."""
    if (own := version("ulpfuzz")) != release:
        return dict.fromkeys(names, f"it has ulpfuzz {own}, not {release}")
    missing, backends = {}, {}
    for name in names:
        try:
            (backends[name],) = resolve([name])
        except UsageError as error:
            missing[name] = str(error)
    with started(list(backends.values()), limits) as runners:
        return missing | {k: r.description.missing for k, r in zip(backends, runners, strict=True)}


def _relay(run: str, number: int) -> None:
    """Runs on a worker, until the searcher ends or the run lets go of the task."""
    from distributed import Queue, get_worker, secede

    worker = get_worker()
    requests, replies = Queue(run), Queue(f"{run}-{number}")
    secede()  # So that a stand-in for a lost searcher need not wait for this thread.
    searcher = SearcherProcess({MACHINE: f"{platform.node()}/{worker.name}"})

    def wanted() -> bool:
        task = worker.state.tasks.get(f"{run}-{number}")
        return task is not None and task.state in ("executing", "long-running")

    try:
        requests.put([number, []])  # Asks for the plan, with the time that is left by now.
        while wanted():
            with suppress(TimeoutError):
                message = pickle.loads(replies.get(timeout=1))
                plan = _moved(message, time.monotonic()) if isinstance(message, Plan) else None
                searcher.connection.send(plan or message)
                for some in _answers(searcher, wanted):
                    requests.put([number, some])
    except (EOFError, ConnectionError):
        raise InternalError(f"a searcher {searcher.fate()}") from None
    finally:
        searcher.end()
        requests.close()
        replies.close()


def _answers(searcher: SearcherProcess, wanted: Callable[[], bool]) -> Iterator[list[bytes]]:
    """Its replies, a few at a time, until it waits for a job."""
    last = False
    while wanted() and not last:
        some, due = [], time.monotonic() + _GATHER_SECONDS
        while not last and time.monotonic() < due and searcher.connection.poll(_GATHER_SECONDS):
            some.append(searcher.connection.recv_bytes())
            last = isinstance(pickle.loads(some[-1]), Ready | Done | Exception)
        if some:
            yield some


def _moved(plan: Plan, seconds: float) -> Plan:
    return plan if plan.deadline is None else replace(plan, deadline=plan.deadline + seconds)


def assign(survey: Survey) -> dict[str, tuple[Choice, ...]]:
    """The backends for each worker.

    One that has a backend which others lack, such as a GPU's, leaves the rest to those others.
    """
    present = {w: tuple(name for name, why in own.items() if not why) for w, own in survey.items()}
    result = {}
    for worker, own in present.items():
        lesser = {name for other in present.values() if set(other) < set(own) for name in other}
        result[worker] = tuple(name for name in own if name not in lesser) or own
    return {worker: own for worker, own in result.items() if own}


@dataclass(frozen=True)
class _Task:
    """One searcher on the cluster."""

    name: str
    plan: Plan
    worker: str
    future: Any
    replies: Any


class _Cluster:
    def __init__(self, client: Any, manager: Manager, survey: Survey, ask: _Ask) -> None:
        from distributed import Queue

        self._client, self._manager, self._survey = client, manager, dict(survey)
        self._ask = ask
        self._name, self._numbers = f"ulpfuzz-{uuid.uuid4().hex}", itertools.count()
        self._requests = Queue(self._name, client)
        self.tasks: dict[int, _Task] = {}
        self.lost: list[str] = []

    def start(self, name: str, plan: Plan, worker: str) -> None:
        from distributed import Queue

        key = f"{self._name}-{(number := next(self._numbers))}"
        replies = Queue(key, self._client)
        future = self._client.submit(_relay, self._name, number, key=key, workers=[worker])
        self.tasks[number] = _Task(name, plan, worker, future, replies)

    def serve(self) -> None:
        with suppress(TimeoutError):
            number, messages = self._requests.get(timeout=TICK)
            if task := self.tasks.get(number):
                for message in messages:
                    self._manager.take(task.name, pickle.loads(message))
                if not messages:
                    task.replies.put(pickle.dumps(_moved(task.plan, -time.monotonic())))
        queues = {task.name: task.replies for task in self.tasks.values()}
        for name, job in self._manager.hand_out():
            queues[name].put(pickle.dumps(job))

    def _end(self, number: int) -> None:
        task = self.tasks.pop(number)
        task.future.cancel()
        task.replies.close()

    def close(self) -> None:
        for number in list(self.tasks):
            self._end(number)
        self._requests.close()

    def replace_lost(self) -> None:
        """Hand what each lost searcher had left to a worker with its backends, old or new."""
        alive = self._client.nthreads()
        for number, task in list(self.tasks.items()):
            if task.worker in alive and task.future.status not in ("error", "cancelled", "lost"):
                continue
            self._end(number)
            self.lost.append(task.worker)
            backends = task.plan.backends or ()
            self._survey |= self._ask([w for w in self._client.nthreads() if w not in self._survey])
            surveyed = [worker for worker in self._client.nthreads() if worker in self._survey]
            able = [w for w in surveyed if not any(map(self._survey[w].get, backends))]
            if not able or not self._manager.lose(task.name):
                names = ", ".join(map(str, backends))
                raise BackendMissing(f"lost {task.worker}, and no other worker could run {names}")
            busy = [other.worker for other in self.tasks.values()]
            self.start(task.name, task.plan, min(able, key=busy.count))


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise BackendMissing("--scheduler needs Dask: install ulpfuzz's `cluster` extra") from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--scheduler: {address!r} is not an address: {error}") from None
    except OSError as error:
        raise BackendMissing(f"no Dask scheduler answers at {address}: {error}") from None


def _asked(client: Any, plan: Plan, tick: Tick, workers: Collection[str]) -> Survey:
    """Those of the workers that answer."""
    names = list(plan.backends or [backend.name for backend in DEFAULT])
    arguments = names, plan.limits, version("ulpfuzz")
    tasks = {w: client.submit(_survey, *arguments, workers=[w], pure=False) for w in workers}
    while (
        tick()
        and in_time(plan)
        and not all(tasks[w].done() for w in client.nthreads() if w in tasks)
    ):
        time.sleep(TICK)
    return {worker: task.result() for worker, task in tasks.items() if task.status == "finished"}


def _surveyed(client: Any, plan: Plan, tick: Tick) -> Survey:
    patience = time.monotonic() + _WORKER_SECONDS
    while (
        not (workers := client.nthreads())
        and time.monotonic() < patience
        and tick()
        and in_time(plan)
    ):
        time.sleep(TICK)
    survey = _asked(client, plan, tick, workers)
    if not survey:
        raise BackendMissing("no worker of the cluster answered; each needs this ulpfuzz installed")
    for name in plan.backends or ():
        if all(own[name] for own in survey.values()):
            why = next(iter(survey.values()))[name]
            raise BackendMissing(f"{name} is missing on every worker: {why}")
    return survey


def _fitting(client: Any, worker: str, threads: int, plan: Plan, backends: Sequence[Choice]) -> int:
    """A searcher for each thread, as far as the worker's GPU has the memory."""
    if threads == 1:
        return 1
    task = client.submit(fit_to_gpu, threads, backends, plan.limits, workers=[worker], pure=False)
    return int(task.result())


def _run(client: Any, manager: Manager, each: int | None, tick: Tick) -> list[str]:
    plan = manager.plan
    survey, threads = _surveyed(client, plan, tick), client.nthreads()
    cluster = _Cluster(client, manager, survey, partial(_asked, client, plan, tick))
    for worker, backends in assign(survey).items():
        for number in range(
            each or _fitting(client, worker, threads.get(worker, 1), plan, backends)
        ):
            manager.join(name := f"{worker} {number}", backends)
            cluster.start(name, replace(plan, backends=backends), worker)
    due = 0.0
    try:
        while tick() and in_time(plan) and not manager.finished:
            cluster.serve()
            if time.monotonic() > due:
                cluster.replace_lost()
                due = time.monotonic() + _ROLL_CALL_SECONDS
    finally:
        with suppress(OSError):
            cluster.close()
    return list(dict.fromkeys(cluster.lost))


def run_on_cluster(address: str, manager: Manager, each: int | None, tick: Tick) -> list[str]:
    """Each worker runs `each` searchers, or one for each thread. Returns the workers lost."""
    # Dask logs a lost connection with a traceback, and the error below says it in a line.
    with _connect(address) as client:
        for logger in ("distributed", "distributed.client", "tornado.application", "asyncio"):
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        try:
            return _run(client, manager, each, tick)
        except (OSError, CancelledError):
            raise BackendMissing(f"lost the Dask scheduler at {address}") from None
        finally:
            manager.close()
