"""The backends by name."""

from collections.abc import Sequence
from pathlib import Path

from ulpfuzz.strategies.errors import UsageError, unknown

from .base import Backend
from .jax.backend import Jax
from .kernel_file.backend import KernelFile
from .naive.backend import Naive
from .onnx.backend import OnnxRuntime
from .pytorch.backend import PYTORCH_BACKENDS

BUILT_IN: dict[str, Backend] = {
    backend.name: backend for backend in (Naive(), *PYTORCH_BACKENDS, Jax(), OnnxRuntime())
}


def resolve(names: Sequence[str]) -> list[Backend]:
    """The backends for some names and kernel file paths. Raises `UsageError`."""
    if isinstance(names, str):
        raise UsageError(f"expected a list of backend names; found the string {names!r}")
    backends: dict[str, Backend] = {}
    for name in dict.fromkeys(map(str, names)):
        if name.endswith(".py"):
            backend: Backend = KernelFile(Path(name))
            if backend.name in BUILT_IN or backend.name in backends:
                problem = f"would be reported as {backend.name!r}, like another backend"
                raise UsageError(f"{name}: {problem}; rename the file")
        elif name.lower() in BUILT_IN:
            backend = BUILT_IN[name.lower()]
        else:
            raise UsageError(
                unknown("backend", name, BUILT_IN) + ", or a kernel file path/to/file.py"
            )
        backends[backend.name] = backend
    return list(backends.values())
