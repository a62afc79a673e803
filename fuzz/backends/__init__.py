"""The backends by name."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

from ulpfuzz.strategies.errors import UsageError, unknown

from .base import Backend
from .jax.backend import Jax
from .kernel_file.backend import KernelFile, Plugin
from .naive.backend import Naive
from .onnx.backend import OnnxRuntime
from .pytorch.backend import PYTORCH_BACKENDS, PYTORCH_VARIANTS
from .pytorch.gpu import GPU_BACKENDS, GPU_VARIANTS
from .pytorch.inductor import Inductor
from .tensorflow.backend import TensorFlow

ENTRY_POINTS = "ulpfuzz.backends"

DEFAULT: tuple[Backend, ...] = (Naive(), *PYTORCH_BACKENDS, *GPU_BACKENDS, Jax(), OnnxRuntime())
"""Those that run unless others are named, where they work."""
_ON_REQUEST = (
    *(Inductor(), Inductor(dynamic=True), TensorFlow(), *PYTORCH_VARIANTS, *GPU_VARIANTS),
    *(Jax("eager"), Jax("gpu"), OnnxRuntime("noopt"), OnnxRuntime("cuda")),
)
BUILT_IN: dict[str, Backend] = {backend.name: backend for backend in (*DEFAULT, *_ON_REQUEST)}


def plugins() -> dict[str, Backend]:
    found = (Plugin(entry) for entry in entry_points(group=ENTRY_POINTS))
    return {plugin.name: plugin for plugin in found if plugin.name not in BUILT_IN}


def kernel_names(backends: Sequence[str]) -> list[str]:
    """What the kernel files among these may call their `Kernel` objects, without running them."""
    names = []
    for path in (Path(name) for name in backends if name.endswith(".py")):
        with suppress(OSError, SyntaxError, ValueError):  # Loading the file says what is wrong.
            for line in ast.parse(path.read_bytes()).body:
                if isinstance(line, ast.Assign | ast.AnnAssign) and isinstance(
                    line.value, ast.Call
                ):
                    targets = line.targets if isinstance(line, ast.Assign) else [line.target]
                    names += [target.id for target in targets if isinstance(target, ast.Name)]
    return names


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
        elif name.lower() in (known := BUILT_IN if name.lower() in BUILT_IN else plugins()):
            backend = known[name.lower()]
        else:
            raise UsageError(
                unknown("backend", name, BUILT_IN | known) + ", or a kernel file path/to/file.py"
            )
        backends[backend.name] = backend
    return list(backends.values())
