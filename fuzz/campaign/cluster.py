"""A run on a Dask cluster. Each task relays between one searcher and the results here."""

import itertools
import logging
import pickle
import platform
import time
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

from ulpfuzz.backends import DEFAULT, resolve
from ulpfuzz.findings.evidence import MACHINE
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.process import InternalError
from ulpfuzz.workers.runner import BackendMissing, Limits
from ulpfuzz.workers.starting import started

from .local import TICK, Tick, in_time
from .plan import Plan
from .process import FINISHED, SearcherProcess, answer
from .results import Results

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 30
_ROLL_CALL_SECONDS = 1.0

Survey = Mapping[str, Mapping[str, str]]
"""By worker and backend: why it is missing there, or an empty string."""
_Ask = Callable[[Collection[str]], Survey]


def _survey(names: Sequence[str], limits: Limits, release: str) -> dict[str, str]:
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
        requests.put([number, b""])  # Asks for the plan, with the time that is left by now.
        reply, planned = None, False
        while wanted():
            if reply is None:
                with suppress(TimeoutError):
                    reply = replies.get(timeout=1)
                    searcher.connection.send_bytes(reply if planned else _on_this_clock(reply))
                    planned = True
            elif searcher.connection.poll(1):
                requests.put([number, searcher.connection.recv_bytes()])
                reply = None
    except (EOFError, ConnectionError):
        raise InternalError(f"a searcher {searcher.fate()}") from None
    finally:
        searcher.end()
        requests.close()
        replies.close()


def _on_this_clock(message: bytes) -> bytes:
    plan: Plan = pickle.loads(message)
    return pickle.dumps(_moved(plan, time.monotonic()))


def _moved(plan: Plan, seconds: float) -> Plan:
    return plan if plan.deadline is None else replace(plan, deadline=plan.deadline + seconds)


def assign(survey: Survey) -> dict[str, tuple[str, ...]]:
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

    plan: Plan
    worker: str
    future: Any
    replies: Any


class _Cluster:
    def __init__(self, client: Any, results: Results, survey: Survey, ask: _Ask) -> None:
        from distributed import Queue

        self._client, self._results, self._survey = client, results, dict(survey)
        self._ask = ask
        self._name, self._numbers = f"ulpfuzz-{uuid.uuid4().hex}", itertools.count()
        self._requests = Queue(self._name, client)
        self.tasks: dict[int, _Task] = {}
        self.lost: list[str] = []

    def start(self, plan: Plan, worker: str) -> None:
        from distributed import Queue

        key = f"{self._name}-{(number := next(self._numbers))}"
        replies = Queue(key, self._client)
        future = self._client.submit(_relay, self._name, number, key=key, workers=[worker])
        self.tasks[number] = _Task(plan, worker, future, replies)

    def serve(self) -> None:
        try:
            number, message = self._requests.get(timeout=TICK)
        except TimeoutError:
            return
        if task := self.tasks.get(number):
            plan = None if message else _moved(task.plan, -time.monotonic())
            if (reply := plan or answer(self._results, pickle.loads(message))) is FINISHED:
                self._end(number)
            else:
                task.replies.put(pickle.dumps(reply))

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
            if not able or not self._results.may_replace(task.plan.name):
                raise BackendMissing(
                    f"lost {task.worker}, and no other worker could run {', '.join(backends)}"
                )
            busy = [other.worker for other in self.tasks.values()]
            self.start(task.plan, min(able, key=busy.count))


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


def _run(client: Any, plan: Plan, each: int | None, results: Results, tick: Tick) -> list[str]:
    survey, threads = _surveyed(client, plan, tick), client.nthreads()
    cluster = _Cluster(client, results, survey, partial(_asked, client, plan, tick))
    assigned = assign(survey)
    for backends in dict.fromkeys(assigned.values()):
        # The workers with one set of backends share the whole plan between them.
        alike = [worker for worker in assigned if assigned[worker] == backends]
        places = [worker for worker in alike for _ in range(each or threads.get(worker, 1))]
        for index, worker in enumerate(places):
            cluster.start(replace(plan.part(index, len(places)), backends=backends), worker)
    due = 0.0
    try:
        while cluster.tasks and tick() and in_time(plan):
            cluster.serve()
            if time.monotonic() > due:
                cluster.replace_lost()
                due = time.monotonic() + _ROLL_CALL_SECONDS
    finally:
        with suppress(OSError):
            cluster.close()
    return list(dict.fromkeys(cluster.lost))


def run_on_cluster(
    address: str, plan: Plan, each: int | None, results: Results, tick: Tick
) -> list[str]:
    """Each worker runs `each` searchers, or one for each thread. Returns the workers lost."""
    # Dask logs a lost connection with a traceback, and the error below says it in a line.
    with _connect(address) as client:
        for logger in ("distributed", "distributed.client", "tornado.application", "asyncio"):
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        try:
            return _run(client, plan, each, results, tick)
        except (OSError, CancelledError):
            raise BackendMissing(f"lost the Dask scheduler at {address}") from None
