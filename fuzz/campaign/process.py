"""A searcher in a process of its own, and the messages between it and the run's results.

A searcher sends a list of calls, and gets the result of the last. Its last call is `FINISHED`.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, cast

from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.process import InternalError, describe_exit
from ulpfuzz.workers.runner import BackendMissing

from .plan import Plan
from .results import Results
from .searcher import search

Call = tuple[str, tuple[Any, ...]]
FINISHED = "finished"


class SearcherProcess:
    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        """The process starts by waiting for its plan."""
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,
                # The searchers already fill the cores.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **(environment or {})},
            )
        self.connection = Connection(ours.detach())

    def fate(self) -> str:
        return describe_exit(self._process.wait())

    def end(self) -> None:
        """Its workers end when their sockets close."""
        with self._process:
            self._process.kill()
        self.connection.close()


def answer(results: Results, calls: Sequence[Call]) -> object:
    """The reply to a message, or `FINISHED`. Raises the error that ended the searcher."""
    reply: object = None
    for method, arguments in calls:
        if method != FINISHED:
            reply = getattr(results, method)(*arguments)
        elif arguments[0] is None:
            return FINISHED
        else:
            raise arguments[0]
    return reply


class _RemoteResults:
    """Forwards each method call. Those that are frequent and have no result wait for the next."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._calls: list[Call] = []

    def _call(self, method: str, *arguments: object) -> Any:
        self._calls.append((method, arguments))
        if method in ("hit", "close") and len(arguments) == 1:
            return None
        calls, self._calls = self._calls, []
        self._connection.send(calls)
        return self._connection.recv()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


def _exit_with_parent() -> None:
    select.select([sys.stdin], [], [])  # The parent never writes, so this is the pipe's end.
    os._exit(1)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent decides when to stop.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    plan: Plan = connection.recv()
    results, error = _RemoteResults(connection), None
    try:
        search(plan, cast(Results, results))
    except (UsageError, BackendMissing, InternalError) as known:
        error = known
    except Exception:
        error = InternalError(traceback.format_exc())
    connection.send([(FINISHED, (error,))])


if __name__ == "__main__":
    main()
