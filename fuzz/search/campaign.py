"""A run: several lanes in processes of their own, and one board that they all report to."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any, cast

from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.process import InternalError, describe_exit
from ulpfuzz.workers.runner import BackendMissing

from .lane import Plan, RunBoard, run_lane
from .tally import Tally

_TICK = 0.25
_OVERTIME = 2.0
"""A lane that is this long past the deadline is in a computation that it cannot leave."""


class _RemoteBoard:
    """Forwards each method call to the board in the parent process."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _call(self, method: str, *arguments: object) -> Any:
        self._connection.send((method, arguments))
        return self._connection.recv()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _lane_main(plan: Plan, index: int, connection: Connection) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent decides when to stop.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    error: Exception | None = None
    try:
        run_lane(plan, index, cast(RunBoard, _RemoteBoard(connection)))
    except (UsageError, BackendMissing, InternalError) as known:
        error = known
    except Exception:
        error = InternalError(traceback.format_exc())
    connection.send((None, error))


def run_campaign(plan: Plan, board: RunBoard, tick: Callable[[], bool]) -> None:
    """Run the plan. `tick` is called a few times a second, and returns False to stop at once."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The lanes already fill the cores.
    context, lanes = multiprocessing.get_context("spawn"), {}
    end = float("inf") if plan.deadline is None else plan.deadline + _OVERTIME
    try:
        for index in range(plan.lanes):
            ours, theirs = context.Pipe()
            lanes[ours] = context.Process(target=_lane_main, args=(plan, index, theirs))
            lanes[ours].start()
            theirs.close()
        running = set(lanes)
        while running and tick() and time.monotonic() < end:
            for connection in running.intersection(wait(list(running), _TICK)):
                try:
                    method, arguments = connection.recv()
                except (EOFError, ConnectionError):
                    lanes[connection].join()
                    if not board.progress(Tally()):
                        return  # The run's stop signal came before the lane could ignore it.
                    raise InternalError(
                        f"a lane {describe_exit(lanes[connection].exitcode or 0)}"
                    ) from None
                if method is not None:
                    connection.send(getattr(board, method)(*arguments))
                elif arguments is not None:
                    raise arguments
                else:
                    running.remove(connection)
    finally:
        for process in lanes.values():
            if process.pid is not None:
                process.kill()  # Its workers end when their sockets close.
                process.join()
