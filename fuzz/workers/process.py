"""Starting, calling and ending worker processes, within time and memory limits."""

import os
import pickle
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .child import Message, SharedMemory

_POLL = 0.1
_EXIT_GRACE = 0.2
_STALL = 30
"""Seconds for which a message may stand still. With a corrupt heap, a worker may hang anywhere."""
KILLED = "died of SIGKILL"
"""That comes from outside, as when the system is short of memory, so it is worth another try."""


class InternalError(RuntimeError):
    """ulpfuzz itself failed, which says nothing about any backend."""


class WorkerDied(Exception):
    pass


class WorkerTimedOut(Exception):
    pass


class ForkServer:
    """A process that has imported a framework, and forks workers."""

    def __init__(self, modules: Sequence[str], python: str, **variables: str) -> None:
        self._command = [python, str(Path(__file__).resolve().with_name("child.py"))]
        self._modules, self._variables = modules, variables
        self.environments: dict[str, str] = {}
        """By probe. One takes seconds, and serves all backends of the framework."""
        self._parents: dict[int, subprocess.Popen[bytes]] = {}
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair()
        fixed = {"OPENBLAS_NUM_THREADS": "1", **self._variables}
        with theirs:
            self._process = subprocess.Popen(
                [*self._command, str(theirs.fileno()), *self._modules],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Idle OpenMP threads would spin on the cores of the other searchers.
                env={"OMP_WAIT_POLICY": "passive", **os.environ, **fixed},
                start_new_session=True,
            )

    def _ask(self, pid: int, descriptors: Sequence[int]) -> int:
        with suppress(OSError):
            socket.send_fds(self._control, [pid.to_bytes(8)], descriptors)
            if answer := self._control.recv(8, socket.MSG_WAITALL):
                return int.from_bytes(answer, signed=True)
        raise InternalError(
            f"the process that starts workers {describe_exit(self._process.wait())}"
        )

    def load(self, modules: Sequence[str]) -> None:
        """Have the workers that are forked from now on start with these modules too."""
        if new := [name for name in modules if name not in self._modules]:
            self._modules, text = (*self._modules, *new), " ".join(new).encode()
            with suppress(OSError):
                self._control.sendall((-len(text)).to_bytes(8, signed=True) + text)

    def fork(self, channel: socket.socket, shared: SharedMemory) -> int:
        if self._process.poll() == -signal.SIGKILL:  # The system was short of memory.
            self._control.close()
            self._start()
        pid = self._ask(0, [channel.fileno(), shared.descriptor])
        self._parents[pid] = self._process
        return pid

    def end(self, pid: int) -> int:
        """Kill a worker if it still lives, and return its exit status."""
        parent = self._parents.pop(pid)
        try:
            return self._ask(pid, []) if parent is self._process else -signal.SIGKILL
        except InternalError:
            if parent.returncode != -signal.SIGKILL:
                raise
            return -signal.SIGKILL

    def close(self) -> None:
        self._control.close()
        try:
            self._process.wait(_EXIT_GRACE)
        except subprocess.TimeoutExpired:  # Still importing.
            self._process.kill()
            self._process.wait()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"died of {signal.Signals(-status).name}"
    return f"died of signal {-status}"


def _file_in_memory() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("ulpfuzz")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Worker:
    def __init__(self, server: ForkServer, memory_limit: int) -> None:
        self._server, self._memory_limit = server, memory_limit
        self._socket, theirs = socket.socketpair()
        self._shared = SharedMemory(_file_in_memory())
        with theirs:
            self.pid = server.fork(theirs, self._shared)
        self._socket.settimeout(_STALL)
        self._reader, self._writer = self._socket.makefile("rb"), self._socket.makefile("wb")
        self._poll = select.poll()  # `select.select` takes no descriptor above 1,023.
        self._poll.register(self._socket, select.POLLIN)
        self.alive = True
        self._statm = -1
        with suppress(OSError):
            self._statm = os.open(f"/proc/{self.pid}/statm", os.O_RDONLY)

    def call(self, method: str, *arguments: object, timeout: float) -> dict[str, Any]:
        """Call a method of the child's `_Worker`. After an exception here, the worker is gone."""
        self.send(method, *arguments)
        return self.receive(timeout)

    def send(self, method: str, *arguments: object) -> None:
        """If the worker has died or hangs, the next `receive` says so."""
        with self._ending_on_error(), suppress(ConnectionError, TimeoutError):
            self._shared.rewind(spent=True)
            Message(self._writer, self._shared).dump((method, arguments))
            self._shared.rewind()
            self._writer.flush()

    def receive(self, timeout: float) -> dict[str, Any]:
        """The next reply."""
        with self._ending_on_error():
            self._await_reply(timeout)
            reply: dict[str, Any] = pickle.load(self._reader, buffers=self._shared)
        if "bug" in reply:
            raise InternalError(reply["bug"])
        return reply

    @contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerDied(describe_exit(self.close())) from None
        except BaseException:
            self.close()
            raise

    def _await_reply(self, timeout: float) -> None:
        # A reply that came right behind the last one is in the buffer, where a poll cannot see it.
        self._socket.setblocking(False)
        buffered = self._reader.peek(1)
        self._socket.settimeout(_STALL)
        deadline, wait = time.monotonic() + timeout, max(min(_POLL, timeout), 0)
        while not buffered and not self._poll.poll(wait * 1000):
            if time.monotonic() > deadline:
                raise WorkerTimedOut(f"gave no answer in {timeout:.3g} s")
            if self.memory > self._memory_limit:
                raise WorkerDied(f"used more than {self._memory_limit / 2**30:.3g} GiB of memory")

    @property
    def memory(self) -> int:
        """Resident bytes, or 0 where the system does not tell."""
        try:
            pages = int(os.pread(self._statm, 128, 0).split()[1])
        except (OSError, IndexError):
            return 0
        return pages * os.sysconf("SC_PAGE_SIZE")

    def close(self) -> int:
        if not self.alive:
            return 0
        self.alive = False
        status = self._server.end(self.pid)
        self._reader.close()
        with suppress(OSError):
            self._writer.close()
        with suppress(OSError):
            os.close(self._statm)
        os.close(self._shared.descriptor)
        self._socket.close()
        return status
