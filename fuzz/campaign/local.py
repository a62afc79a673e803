"""A run on this machine: several searchers, each in a process of its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait

from ulpfuzz.workers.process import KILLED, InternalError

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


def _served(connection: Connection, results: Results) -> bool:
    """Answer one message. False if it was the last."""
    if (reply := answer(results, connection.recv())) is FINISHED:
        return False
    connection.send(reply)
    return True


def run_here(plan: Plan, searchers: int, results: Results, tick: Tick) -> None:
    running: dict[Connection, tuple[SearcherProcess, Plan]] = {}

    def start(*parts: Plan) -> None:
        new = {(own := SearcherProcess()).connection: (own, part) for part in parts}
        running.update(new)
        for connection, (_, part) in new.items():
            with suppress(ConnectionError):  # Reading from it will say how it ended.
                connection.send(part)

    def lost(searcher: SearcherProcess, part: Plan) -> None:
        # The run's stop signal may have come before the searcher could ignore it.
        fate = searcher.fate()
        if results.stopping:
            return
        if fate != KILLED or not results.may_replace(part.name):
            raise InternalError(f"a searcher {fate}") from None
        results.observer.warned(f"a searcher {fate}; another goes on from its last turn")
        start(part)

    try:
        start(*(plan.part(index, searchers) for index in range(searchers)))
        while running and tick() and in_time(plan):
            for connection in running.keys() & wait(list(running), TICK):
                try:
                    if _served(connection, results):
                        continue
                except (EOFError, ConnectionError):
                    lost(*running[connection])
                running.pop(connection)[0].end()
    finally:
        for searcher, _ in running.values():
            searcher.end()
