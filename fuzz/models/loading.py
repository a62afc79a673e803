"""From the MODEL of a command line to a `Network`, in a process of its own."""

import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from ulpfuzz.backends.network import Network
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.workers.process import ForkServer, Worker, WorkerDied

T = TypeVar("T")
_FORMS = "file.py:callable, module:callable or file.onnx"
_OURS = str(Path(__file__).resolve().parents[1])


def name_of(model: str) -> str:
    if model.lower().endswith(".onnx"):
        path = Path(model)
        folders = [part for part in path.resolve().parts[:-1] if part != "onnx"]
        return folders[-1] if path.stem == "model" and len(folders) > 1 else path.stem
    return model.rpartition(":")[2]


def _imported(where: str) -> Any:
    sys.path.insert(0, os.getcwd())
    if not where.endswith(".py"):
        return importlib.import_module(where)
    if not (path := Path(where).expanduser().resolve()).is_file():
        raise UsageError(f"{where}: no such file")
    sys.path.insert(0, str(path.parent))
    # Under a name of its own, since a user's file may well be called onnx.py or test.py.
    spec = importlib.util.spec_from_file_location(f"_model_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def builder(model: object) -> Callable[[], Network]:
    """Each call builds the model anew. `model` is a MODEL, a torch module or a callable."""
    if isinstance(model, str) and model.lower().endswith(".onnx"):
        if not Path(model).is_file():
            raise UsageError(f"{model}: no such file")
        kind = importlib.import_module("ulpfuzz.backends.onnx.network").OnnxNetwork
        return lambda: kind(model)
    if isinstance(model, str):
        where, _, name = model.rpartition(":")
        if not where or not name:
            raise UsageError(f"found {model!r}; expected {_FORMS}")
        model = reduce(getattr, name.split("."), _imported(where))
    torch_kind = importlib.import_module("ulpfuzz.backends.pytorch.network").TorchNetwork
    return lambda: torch_kind(model)


@contextmanager
def _blaming_the_model(model: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f
            for f in frames
            if not os.path.realpath(f.filename).startswith(_OURS)
            and "site-packages" not in f.filename
            and not f.filename.startswith("<")
            and f.name not in ("_blaming_the_model", "import_module")
        ]
        where = "".join(traceback.format_list(own[-3:]))
        message = "".join(traceback.format_exception_only(error)).strip()
        raise UsageError(f"{model} failed: {message}\n{where}".strip()) from None


def _job(
    work: Callable[..., object], model: str, arguments: tuple[object, ...]
) -> dict[str, object]:
    try:
        with _blaming_the_model(model):
            return {"result": work(builder(model), *arguments)}
    except UsageError as error:
        return {"refused": str(error)}


def in_worker(work: Callable[..., T], model: str, *arguments: object, memory_gib: float) -> T:
    """Call `work(builder(model), *arguments)` where a crash or a new rounding mode is safe."""
    server = ForkServer((), sys.executable)
    try:
        worker = Worker(server, int(memory_gib * 2**30))
        reply = worker.call("apply", _job, work, model, arguments, timeout=float("inf"))
        worker.close()
    except WorkerDied as error:
        raise UsageError(f"{model} failed: its process {error}") from None
    finally:
        server.close()
    if "refused" in reply:
        raise UsageError(reply["refused"])
    result: T = reply["result"]
    return result
