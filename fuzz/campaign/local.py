"""A run on this machine: several searchers, each in a process of its own."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import wait

from ulpfuzz.workers.process import InternalError

from .plan import Plan
from .process import FINISHED, SearcherProcess, answer
from .results import Results

TICK = 0.25
_OVERTIME = 2.0
"""A searcher that is this long past the deadline is in a computation that it cannot leave."""

Tick = Callable[[], bool]
"""Called a few times a second. Returns False to stop at once."""


def in_time(plan: Plan) -> bool:
    return plan.deadline is None or time.monotonic() < plan.deadline + _OVERTIME


def run_here(plan: Plan, searchers: int, results: Results, tick: Tick) -> None:
    with ExitStack() as stack:
        running = {}
        for _ in range(searchers):
            stack.callback((searcher := SearcherProcess()).end)
            running[searcher.connection] = searcher
        try:
            for index, searcher in enumerate(running.values()):
                searcher.connection.send(plan.part(index, searchers))
            while running and tick() and in_time(plan):
                for connection in running.keys() & wait(list(running), TICK):
                    searcher = running[connection]
                    if (reply := answer(results, connection.recv())) is FINISHED:
                        del running[connection]
                    else:
                        connection.send(reply)
        except (EOFError, ConnectionError):
            # The run's stop signal may have come before the searcher could ignore it.
            fate = searcher.fate()
            if not results.stopping:
                raise InternalError(f"a searcher {fate}") from None
