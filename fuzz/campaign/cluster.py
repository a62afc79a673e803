"""A run on a Dask cluster. Each task relays between one lane and the board, which stays here."""

import itertools
import pickle
import platform
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from ulpfuzz.backends import DEFAULT, resolve
from ulpfuzz.findings.evidence import MACHINE
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.process import InternalError
from ulpfuzz.workers.runner import BackendMissing, Limits
from ulpfuzz.workers.starting import started

from .local import TICK, Desk, Tick, in_time
from .plan import Plan, Position, RunBoard
from .searcher import LaneProcess

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 30
_ROLL_CALL_SECONDS = 1.0
_MOST_STAND_INS = 3
"""For one lane. A case that kills its whole machine must not go round the cluster."""

Survey = Mapping[str, Mapping[str, str]]
"""By worker and backend: why it is missing there, or an empty string."""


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
    """Runs on a worker, until the lane ends or the run lets go of the task."""
    from distributed import Queue, get_worker, secede

    worker = get_worker()
    requests, replies = Queue(run), Queue(f"{run}-{number}")
    secede()  # So that a stand-in for a lost lane need not wait for this thread.
    lane = LaneProcess({MACHINE: f"{platform.node()}/{worker.name}"})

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
                    lane.connection.send_bytes(reply if planned else _on_this_clock(reply))
                    planned = True
            elif lane.connection.poll(1):
                requests.put([number, lane.connection.recv_bytes()])
                reply = None
    except (EOFError, ConnectionError):
        raise InternalError(f"a lane {lane.fate()}") from None
    finally:
        lane.end()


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


class _Cluster:
    def __init__(self, client: Any, board: RunBoard, survey: Survey) -> None:
        from distributed import Queue

        self._client, self._board, self._survey = client, board, survey
        self._name, self._numbers = f"ulpfuzz-{uuid.uuid4().hex}", itertools.count()
        self._requests = Queue(self._name, client)
        self.lanes: dict[int, tuple[Desk, str, Any, Any, int]] = {}
        """By number: its desk, worker, task and queue of replies, and the lanes lost before it."""
        self.lost: list[str] = []

    def start(self, plan: Plan, worker: str, losses: int = 0) -> None:
        from distributed import Queue

        key = f"{self._name}-{(number := next(self._numbers))}"
        replies = Queue(key, self._client)
        task = self._client.submit(_relay, self._name, number, key=key, workers=[worker])
        desk = Desk(plan, self._board, plan.resumes or Position())
        self.lanes[number] = desk, worker, task, replies, losses

    def serve(self) -> None:
        try:
            number, message = self._requests.get(timeout=TICK)
        except TimeoutError:
            return
        if number in self.lanes:
            desk, _, _, replies, _ = self.lanes[number]
            plan = None if message else _moved(desk.plan, -time.monotonic())
            result = plan or desk.answer(pickle.loads(message))
            if desk.finished:
                self.end(number)
            else:
                replies.put(pickle.dumps(result))

    def end(self, number: int) -> None:
        _, _, task, replies, _ = self.lanes.pop(number)
        task.cancel()
        replies.close()

    def roll_call(self) -> None:
        """Hand what each lost lane had left to a worker with its backends."""
        alive = self._client.nthreads()
        for number, (desk, worker, task, _, losses) in list(self.lanes.items()):
            if worker in alive and task.status not in ("error", "cancelled", "lost"):
                continue
            self.end(number)
            self.lost.append(worker)
            if desk.entry:
                self._board.put_back(desk.entry)
            backends = desk.plan.backends or ()
            able = [
                w
                for w in alive
                if w in self._survey and not any(map(self._survey[w].get, backends))
            ]
            if not able or losses >= _MOST_STAND_INS:
                raise BackendMissing(
                    f"lost {worker}, and no other worker could run {', '.join(backends)}"
                )
            busy = [lane[1] for lane in self.lanes.values()]
            self.start(
                replace(desk.plan, resumes=desk.position), min(able, key=busy.count), losses + 1
            )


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


def _surveyed(client: Any, plan: Plan, tick: Tick) -> Survey:
    names = list(plan.backends or [backend.name for backend in DEFAULT])
    patience = time.monotonic() + _WORKER_SECONDS
    while (
        not (workers := client.nthreads())
        and time.monotonic() < patience
        and tick()
        and in_time(plan)
    ):
        time.sleep(TICK)
    arguments = names, plan.limits, version("ulpfuzz")
    tasks = {w: client.submit(_survey, *arguments, workers=[w], pure=False) for w in workers}
    while (
        tick()
        and in_time(plan)
        and not all(tasks[w].done() for w in client.nthreads() if w in tasks)
    ):
        time.sleep(TICK)
    survey = {worker: task.result() for worker, task in tasks.items() if task.status == "finished"}
    if not survey:
        raise BackendMissing("no worker of the cluster answered; each needs this ulpfuzz installed")
    for name in plan.backends or ():
        if all(own[name] for own in survey.values()):
            why = next(iter(survey.values()))[name]
            raise BackendMissing(f"{name} is missing on every worker: {why}")
    return survey


def run_on_cluster(
    address: str, plan: Plan, lanes: int | None, board: RunBoard, tick: Tick
) -> list[str]:
    """`lanes` is for each worker; by default, one for each of its threads. Returns those lost."""
    with _connect(address) as client:
        survey = _surveyed(client, plan, tick)
        cluster, threads, assigned = (
            _Cluster(client, board, survey),
            client.nthreads(),
            assign(survey),
        )
        for backends in dict.fromkeys(assigned.values()):
            # The workers with one set of backends share the whole plan between them.
            own = [
                w
                for w in assigned
                if assigned[w] == backends
                for _ in range(lanes or threads.get(w, 1))
            ]
            for index, worker in enumerate(own):
                cluster.start(replace(plan.part(index, len(own)), backends=backends), worker)
        due = 0.0
        try:
            while cluster.lanes and tick() and in_time(plan):
                cluster.serve()
                if time.monotonic() > due:
                    cluster.roll_call()
                    due = time.monotonic() + _ROLL_CALL_SECONDS
        finally:
            with suppress(OSError):
                for number in list(cluster.lanes):
                    cluster.end(number)
        return list(dict.fromkeys(cluster.lost))
