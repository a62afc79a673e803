"""The backends by name."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path

from ulpfuzz.strategies.errors import UsageError, unknown

from .base import Backend
from .definition import Choice, Definition
from .jax.backend import Jax
from .kernel_file.backend import KernelFile, Plugin
from .naive.backend import Naive
from .onnx.runtimes import OnnxInterface, OnnxRuntime
from .openvino.backend import OpenVino
from .pytorch.backend import Aten, Nnpack, OneDnn
from .pytorch.compiled import Compiled
from .pytorch.gpu import CuDnn, MiOpen
from .table import DEFAULT_ROWS, ROWS, SHORT_FORMS, row_named
from .tensorflow.backend import TensorFlow

ENTRY_POINTS = "ulpfuzz.backends"
_KINDS: dict[str, type[Backend]] = {
    "naive": Naive,
    "aten": Aten,
    "mkldnn": OneDnn,
    "nnpack": Nnpack,
    "cudnn": CuDnn,
    "miopen": MiOpen,
    "inductor": Compiled,
    "jax": Jax,
    "onnxruntime": OnnxRuntime,
    "onnx": OnnxInterface,
    "openvino": OpenVino,
    "tensorflow": TensorFlow,
}


def build(row: Definition) -> Backend:
    """Raises `UsageError`, which names the key at fault."""
    if (base := row_named(row.base)) is None and row.base.lower() not in _KINDS:
        raise UsageError(f"base: {unknown('backend', row.base, [*ROWS, 'onnx'])}")
    row = row.over(base) if base else replace(row, base=row.base.lower())
    kind = _KINDS[row.base]
    for key in ("device", "compiler", "provider", "options"):
        if getattr(row, key) and key not in kind.keys:
            takers = ", ".join(name for name, own in _KINDS.items() if key in own.keys)
            raise UsageError(f"{key}: the base {row.base} takes none; those that do are {takers}")
    return kind(row)


BUILT_IN = {name: build(row) for name, row in ROWS.items()}
DEFAULT = tuple(BUILT_IN[row.name] for row in DEFAULT_ROWS)
EAGER = BUILT_IN["aten"]
"""Its programs of graphs are those that are sampled, and it says which snippets are valid."""
VARIANT_TRIGGERS = frozenset(own.contrast.trigger for own in BUILT_IN.values() if own.contrast)


def plugins() -> dict[str, Backend]:
    found = (Plugin(entry) for entry in entry_points(group=ENTRY_POINTS))
    return {plugin.name: plugin for plugin in found if plugin.name not in BUILT_IN}


def is_file(choice: Choice) -> bool:
    return isinstance(choice, str) and choice.endswith(".py")


def kernel_names(backends: Sequence[Choice]) -> list[str]:
    """What the kernel files among these may call their `Kernel` objects, without running them."""
    names = []
    for path in (Path(str(choice)) for choice in backends if is_file(choice)):
        with suppress(OSError, SyntaxError, ValueError):  # Loading the file says what is wrong.
            for line in ast.parse(path.read_bytes()).body:
                if isinstance(line, ast.Assign | ast.AnnAssign) and isinstance(
                    line.value, ast.Call
                ):
                    targets = line.targets if isinstance(line, ast.Assign) else [line.target]
                    names += [target.id for target in targets if isinstance(target, ast.Name)]
    return names


def _named(name: str) -> Backend:
    if row := row_named(name):
        return BUILT_IN.get(row.name) or build(row)
    if name.lower() in (known := plugins()):
        return known[name.lower()]
    others = f"{', '.join(SHORT_FORMS)}, a [backend.NAME] of the settings, or path/to/file.py"
    raise UsageError(f"{unknown('backend', name, BUILT_IN | known)} Others are {others}.")


def resolve(choices: Sequence[Choice]) -> list[Backend]:
    """Raises `UsageError`."""
    if isinstance(choices, str):
        raise UsageError(f"expected a list of backend names; found the string {choices!r}")
    backends: dict[str, Backend] = {}
    for choice in dict.fromkeys(choices):
        if isinstance(choice, Definition):
            backend = build(choice)
        else:
            backend = KernelFile(Path(choice)) if is_file(choice) else _named(choice)
        files = (isinstance(own, KernelFile) for own in (backend, backends.get(backend.name)))
        if (backend.name in backends and any(files)) or (
            is_file(choice) and backend.name in BUILT_IN
        ):
            problem = f"would be reported as {backend.name!r}, like another backend"
            raise UsageError(f"{choice}: {problem}; rename the file")
        backends[backend.name] = backend
    return list(backends.values())
