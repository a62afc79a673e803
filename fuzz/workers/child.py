"""The program at the far end of a worker's socket. It needs NumPy and a framework, not ulpfuzz.

It starts as a fork server: it imports the framework, runs nothing, and forks a worker on request.
So a fresh worker costs milliseconds, and no fork follows a framework's threads. `compare` runs it
under other interpreters, from Python 3.10 up.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import inspect
import io
import linecache
import os
import pathlib
import pickle
import resource
import runpy
import signal
import socket
import sys
import time
import traceback
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

_PR_SET_PDEATHSIG = 1
_PROGRAMS_KEPT = 8
"""Unless a probe names another number. A runtime's session may hold much of a GPU's memory."""
_FILE_CLOCK_TICK_NS = 10_000_000
_LARGE_BYTES, _BYTES_KEPT = 1 << 17, 1 << 24
"""An array of the first size fills a socket's buffer. Shared memory shrinks past the second."""
_PLAIN_DTYPES = "?bBhHiIlLqQefd"
"""The codes of those that a short text describes whole, in every release of NumPy."""
_INHERITED: set[str] = set()
"""The modules that the server has imported."""


class SharedMemory:
    """A file in memory, through which the large arrays of pickles pass in order."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._place = descriptor, 0

    def rewind(self, spent: bool = False) -> None:
        """Both ends do so before a request, and before its replies. `spent` if all was read."""
        if spent and self._place > _BYTES_KEPT:
            os.ftruncate(self.descriptor, 0)
        self._place = 0

    def put(self, buffer: pickle.PickleBuffer) -> bool:
        """True if it must go in the pickle, as when a limit on file sizes leaves no room here."""
        if (size := buffer.raw().nbytes) >= _LARGE_BYTES:
            with contextlib.suppress(OSError):
                record = size.to_bytes(8, "big"), buffer.raw()
                if os.pwritev(self.descriptor, record, self._place) == 8 + size:
                    self._place += 8 + size
                    return False
        return True

    def __iter__(self) -> Iterator[bytearray]:
        while True:
            buffer = bytearray(int.from_bytes(os.pread(self.descriptor, 8, self._place), "big"))
            self._place += 8 + os.preadv(self.descriptor, [buffer], self._place + 8)
            yield buffer


class Message(pickle.Pickler):
    """NumPy's own way to pickle a small array takes longer than most kernels do."""

    def __init__(self, stream: Any, shared: SharedMemory) -> None:
        super().__init__(stream, 5, buffer_callback=shared.put)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        plain = (kind.__module__, kind.__name__) == ("numpy", "ndarray")
        if plain and value.dtype.char in _PLAIN_DTYPES and value.flags.c_contiguous:
            return kind, (value.shape, value.dtype.str, pickle.PickleBuffer(value))
        return NotImplemented


@functools.cache
def _code_of(path: str) -> types.CodeType:
    return compile(pathlib.Path(path).read_bytes(), path, "exec")


def _globals_of(path: str) -> dict[str, Any]:
    """Run one of our own files, which the server has usually compiled."""
    names: dict[str, Any] = {"__name__": "program"}
    exec(_code_of(path), names)
    return names


class _Worker:
    def __init__(self) -> None:
        self._probe: dict[str, Any] = {}
        # In torch 2.11, `torch.compile` imports the module that a function says it is from.
        sys.modules["program"] = types.ModuleType("program")
        # There, all functions that seem to have no source also share one cache of compiled code.
        linecache.cache["<string>"] = 0, None, [], "<string>"
        self._prelude: dict[str, Any] = vars(sys.modules["program"])
        self._option = ""
        self._guard: dict[str, Any] = {}
        self._fills: list[str] = []
        self._pattern, self._guarding = "", True
        self._started = time.time_ns()

    def start(self, probe: str, option: str, prelude: str, guard: str, fills: list[str]) -> object:
        try:
            # Cached bytecode would hide an edit of a kernel's module within the same second.
            sys.dont_write_bytecode = True
            exec(prelude, self._prelude)
        except (Exception, SystemExit) as error:
            return {"missing": "".join(traceback.format_exception_only(error)).strip()}
        # The probe imports the framework, which the prelude has now shown to be here.
        self._probe, self._option = _globals_of(probe), option
        self._guard, self._fills = _globals_of(guard), fills
        kept = self._probe.get("PROGRAMS_KEPT", _PROGRAMS_KEPT)
        self._compiled = functools.lru_cache(kept)(self._compile)
        return self._probe["describe"](option, self._prelude)

    def _compile(self, source: str) -> Callable[..., Any]:
        names = "guard_array", "guard_tensor"
        namespace = self._prelude | {k: functools.partial(self._guarded, k) for k in names}
        exec(source, namespace)
        run: Callable[..., Any] = namespace["run"]
        return run

    def _guarded(self, guard: str, name: str, value: object, writable: bool = False) -> object:
        return self._guard[guard](name, value, writable) if self._guarding else value

    def run(
        self,
        batch: list[tuple[str, list[dict[str, Any]]]],
        pattern: str,
        library: bool,
        guard_each: bool,
    ) -> Iterator[object]:
        """Run each program on its sets of values, up to the first on which it raises.

        For a `library`, a program also stops at once if it runs none of its kernels.

        Each call has a reply of its own, so that the parent knows in which one a worker died.
        New memory is filled with the `pattern`. Unless `guard_each` is set, the inputs are guarded
        only in a program's first call.
        """
        for fill in self._fills if pattern != self._pattern else ():
            self._guard[fill](pattern)
        watch, self._pattern = self._probe["watch"], pattern
        for source, value_sets in batch:
            for position, arguments in enumerate(value_sets):
                # The first call has shown which kernels the program runs.
                context = self._probe.get("unwatched", watch) if position else watch
                self._guarding = guard_each or not position
                yield (reply := self._call(source, arguments, context))
                if "raised" in reply or (library and not position and not reply["kernels"]):
                    break

    def _call(self, source: str, arguments: dict[str, Any], watch: Any) -> dict[str, Any]:
        kernels: list[str] = []
        self._guard["guarded"].clear()
        try:
            with watch(self._option, kernels):
                results = self._compiled(source)(**arguments)
                outputs = {name: self._probe["export"](value) for name, value in results.items()}
        except (Exception, SystemExit) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            in_program = frame.f_code.co_filename
            if isinstance(error, NameError | SyntaxError) and in_program in ("<string>", __file__):
                raise
            return {"raised": type(error).__name__, "message": str(error)}
        log, damage = self._probe.get("LOG", []), self._guard["damage"]()
        return {"outputs": outputs, "kernels": kernels, "log": log, "damage": damage}

    def outdated(self) -> object:
        """Whether the file of a module that this worker imported has changed since it started."""
        own = (sys.modules.get(name) for name in set(sys.modules) - _INHERITED)
        changes = []
        for module in own:
            with contextlib.suppress(KeyError, TypeError, OSError):
                changes.append(os.stat(vars(module)["__file__"]).st_ctime_ns)
        return {"outdated": max(changes, default=0) > self._started - _FILE_CLOCK_TICK_NS}

    def ask(self, *question: object) -> object:
        return self._probe["ask"](self._prelude, *question)

    def apply(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def environment(self, probe: str) -> object:
        return {"text": _globals_of(probe).get("environment", str)()}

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
                status, frames = "raised", error.__traceback__
                while frames and frames.tb_frame.f_code.co_filename != path:
                    frames = frames.tb_next
                traceback.print_exception(type(error), error, frames, file=printed)
        return {"status": status, "printed": printed.getvalue()}


def _replies(method: Callable[..., object], arguments: tuple[object, ...]) -> Iterator[object]:
    """One reply, or each that a generator yields."""
    try:
        if inspect.isgeneratorfunction(method):
            yield from method(*arguments)
        else:
            yield method(*arguments)
    except Exception:
        yield {"bug": traceback.format_exc()}


def _serve(channel: socket.socket, shared: SharedMemory) -> None:
    worker, stream = _Worker(), channel.makefile("rwb")
    while True:
        shared.rewind()
        method, arguments = pickle.load(stream, buffers=shared)
        shared.rewind(spent=True)
        for reply in _replies(getattr(worker, method), arguments):
            Message(stream, shared).dump(reply)
            stream.flush()
        arguments = reply = None  # They may be gigabytes.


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


def _load(modules: list[str]) -> None:
    """A path stands for a file that workers will run."""
    for name in modules:
        with contextlib.suppress(Exception):  # The worker's own import says what is wrong.
            (_code_of if os.path.isabs(name) else importlib.import_module)(name)
    _INHERITED.update(sys.modules)
    gc.freeze()  # Or each worker's first collection would copy the framework's whole heap.


def main() -> None:
    """Each request is 8 bytes: a worker's id to end it, or 0 to fork one.

    The latter comes with the worker's socket and its shared memory.
    Minus a length is followed by that much text, which names further modules. It has no answer.
    """
    control = socket.socket(fileno=int(sys.argv[1]))
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    _load(sys.argv[2:])
    workers: set[int] = set()
    try:
        while (request := socket.recv_fds(control, 8, 2))[0]:
            if (pid := int.from_bytes(request[0], "big", signed=True)) < 0:
                _load(control.recv(-pid, socket.MSG_WAITALL).decode().split())
                continue
            if pid:
                workers.remove(pid)
                answer = _end(pid)
            else:
                if not (answer := os.fork()):
                    try:
                        os.setpgid(0, 0)
                        _die_with_parent()
                        control.close()
                        _serve(socket.socket(fileno=request[1][0]), SharedMemory(request[1][1]))
                    finally:
                        os._exit(0)
                for descriptor in request[1]:
                    os.close(descriptor)
                workers.add(answer)
            control.sendall(answer.to_bytes(8, "big", signed=True))
    finally:
        # The socket closes when the parent dies, however it dies.
        for pid in workers:
            _end(pid)
        os._exit(0)


if __name__ == "__main__":
    main()
