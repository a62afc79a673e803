"""A run on this machine: several searchers, each in a process of its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait

from ulpfuzz.workers.keeper import Clock
from ulpfuzz.workers.process import KILLED, InternalError
from ulpfuzz.workers.starting import available

from .jobs import Job
from .manager import Manager
from .plan import Plan
from .process import SearcherProcess
from .searcher import Searcher

TICK = 0.25
_OVERTIME = 2.0
"""A searcher that is this long past the deadline is in a computation that it cannot leave."""

Tick = Callable[[], bool]
"""Called a few times a second. Returns False to stop at once."""


def in_time(plan: Plan) -> bool:
    return plan.deadline is None or time.monotonic() < plan.deadline + _OVERTIME


def _send(connection: Connection, message: Plan | Job) -> None:
    with suppress(ConnectionError):  # Reading from it will say how it ended.
        connection.send(message)


def run_here(manager: Manager, searchers: int, tick: Tick) -> None:
    plan, results = manager.plan, manager.results
    running = {str(number): SearcherProcess() for number in range(searchers)}

    def replace_lost(name: str) -> None:
        lost = running.pop(name)
        fate, again = lost.fate(), manager.lose(name)
        lost.end()
        if results.stopping:  # The run's stop signal may have come before it could ignore that.
            return
        if fate != KILLED or not again:
            raise InternalError(f"a searcher {fate}") from None
        results.observer.warned(f"a searcher {fate}; another goes on with its job")
        running[name] = SearcherProcess()
        _send(running[name].connection, plan)

    try:
        for name, searcher in running.items():
            manager.join(name, plan.backends)
            _send(searcher.connection, plan)
        while tick() and in_time(plan) and not manager.finished:
            ready = wait([searcher.connection for searcher in running.values()], TICK)
            for name in [name for name in running if running[name].connection in ready]:
                try:
                    reply = running[name].connection.recv()
                except (EOFError, ConnectionError):
                    replace_lost(name)
                else:
                    manager.take(name, reply)
            for name, job in manager.hand_out():
                _send(running[name].connection, job)
    finally:
        for searcher in running.values():
            searcher.end()
        manager.close()


def run_inline(manager: Manager, clock: Clock = time.monotonic) -> None:
    """With one searcher in this process, where a profiler or a test can watch it."""
    plan = manager.plan
    manager.join("", plan.backends)
    with available(plan.backends, plan.limits) as runners:
        searcher = Searcher(plan, runners, partial(manager.take, ""), clock)
        while jobs := list(manager.hand_out()):
            searcher.perform(jobs[0][1])
    manager.close()
