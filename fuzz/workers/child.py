"""The program at the far end of a worker's socket. It needs NumPy and a framework, not ulpfuzz.

It starts as a nursery: it imports the framework, runs nothing, and forks a worker on request. So a
fresh worker costs milliseconds, and no fork follows a framework's threads. `compare` runs it
under other interpreters, from Python 3.10 up.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import io
import os
import pickle
import resource
import runpy
import signal
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any

_PR_SET_PDEATHSIG = 1
_PROGRAMS_KEPT = 8
"""Compiled programs hold memory: one JAX process that kept them all grew to gigabytes."""


class _Worker:
    def __init__(self) -> None:
        self._probe: dict[str, Any] = {}
        self._prelude: dict[str, Any] = {"__name__": "program"}
        self._option = ""
        self._compiled = functools.lru_cache(_PROGRAMS_KEPT)(self._compile)

    def start(self, probe: str, option: str, prelude: str) -> object:
        self._probe, self._option = runpy.run_path(probe), option
        try:
            exec(prelude, self._prelude)
        except (Exception, SystemExit) as error:
            return {"missing": "".join(traceback.format_exception_only(error)).strip()}
        return self._probe["describe"](option, self._prelude)

    def _compile(self, source: str) -> Callable[..., Any]:
        namespace = dict(self._prelude)
        exec(source, namespace)
        run: Callable[..., Any] = namespace["run"]
        return run

    def run(self, source: str, arguments: dict[str, Any]) -> object:
        kernels: list[str] = []
        try:
            with self._probe["watch"](self._option, kernels):
                results = self._compiled(source)(**arguments)
                outputs = {name: self._probe["export"](value) for name, value in results.items()}
        except (Exception, SystemExit) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if isinstance(error, NameError | SyntaxError) and last.filename in (
                "<string>",
                __file__,
            ):
                raise
            return {"raised": type(error).__name__, "message": str(error)}
        return {"outputs": outputs, "kernels": kernels, "log": self._probe.get("LOG", [])}

    def rerun(self, source: str, value_sets: list[dict[str, Any]]) -> object:
        """Run a program that has just run on other values. Its kernels are known by then."""
        run, export, results = self._compiled(source), self._probe["export"], []
        quiet = self._probe.get("unwatched") or self._probe["watch"]
        with contextlib.suppress(Exception, SystemExit), quiet(self._option, []):
            for arguments in value_sets:
                results.append({name: export(value) for name, value in run(**arguments).items()})
        return {"results": results}

    def apply(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def environment(self, probe: str) -> object:
        return {"text": runpy.run_path(probe).get("environment", str)()}

    def script(self, path: str) -> object:
        """Run a file as `python path` would, and return its exit status and its output."""
        printed = io.StringIO()
        status: object = 0
        with contextlib.redirect_stdout(printed):
            try:
                runpy.run_path(path, run_name="__main__")
            except SystemExit as stop:
                status = stop.code or 0
            except Exception as error:
                status = f"{type(error).__name__}: {error}"
        return {"status": status, "printed": printed.getvalue()}


def _serve(channel: socket.socket) -> None:
    worker, stream = _Worker(), channel.makefile("rwb")
    while True:
        method, arguments = pickle.load(stream)
        try:
            reply = getattr(worker, method)(*arguments)
        except Exception:
            reply = {"bug": traceback.format_exc()}
        del arguments
        pickle.dump(reply, stream, protocol=5)
        stream.flush()
        del reply


def _die_with_parent() -> None:
    """Even in a hung kernel, which never sees its socket close. Only Linux can."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _end(pid: int) -> int:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main() -> None:
    """Each request is 8 bytes: 0 with a socket to fork a worker, or a worker's id to end it."""
    control = socket.socket(fileno=int(sys.argv[1]))
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    for module in sys.argv[2:]:
        with contextlib.suppress(Exception):  # The worker's own import says what is wrong.
            importlib.import_module(module)
    gc.freeze()  # Or each worker's first collection would copy the framework's whole heap.
    workers: set[int] = set()
    try:
        while (request := socket.recv_fds(control, 8, 1))[0]:
            if pid := int.from_bytes(request[0], "big"):
                workers.remove(pid)
                answer = _end(pid)
            else:
                if not (answer := os.fork()):
                    try:
                        os.setpgid(0, 0)
                        _die_with_parent()
                        control.close()
                        _serve(socket.socket(fileno=request[1][0]))
                    finally:
                        os._exit(0)
                os.close(request[1][0])
                workers.add(answer)
            control.sendall(answer.to_bytes(8, "big", signed=True))
    finally:
        # The socket closes when the parent dies, however it dies.
        for pid in workers:
            _end(pid)
        os._exit(0)


if __name__ == "__main__":
    main()
