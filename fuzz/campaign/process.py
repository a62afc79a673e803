"""A searcher in a process of its own. It is sent its plan, and then one job after another."""

import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection

from ulpfuzz.arithmetic.heap import keep_freed_memory
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.keeper import BackendMissing
from ulpfuzz.workers.process import InternalError, describe_exit
from ulpfuzz.workers.starting import available

from .plan import Plan
from .searcher import Searcher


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


def _exit_with_parent() -> None:
    select.select([sys.stdin], [], [])  # The parent never writes, so this is the pipe's end.
    os._exit(1)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # The parent decides when to stop.
        signal.signal(number, lambda *_: None)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    plan: Plan = connection.recv()
    keep_freed_memory()
    try:
        with available(plan.backends, plan.limits) as runners, suppress(EOFError):
            searcher = Searcher(plan, runners, connection.send)
            # What starting up has made lives on, and most of what cases make dies without help.
            gc.freeze()
            gc.set_threshold(20_000)
            while True:
                searcher.perform(connection.recv())
    except (UsageError, BackendMissing, InternalError) as known:
        connection.send(known)
    except Exception:
        connection.send(InternalError(traceback.format_exc()))


if __name__ == "__main__":
    main()
