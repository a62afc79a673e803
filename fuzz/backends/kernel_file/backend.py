"""The backend for a kernel file: functions named after ops, over NumPy arrays."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import NamedTuple

from ulpfuzz.arithmetic.traits import TRAITS
from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import DTYPES, portable
from ulpfuzz.strategies.errors import UsageError, unknown
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    MOST_GUARDED,
    Backend,
    Description,
    Program,
    Unsupported,
    function,
    has_sparse,
    literal,
    unless,
)
from ..definition import Definition
from ..own.program import program_for
from . import contract

_FOR_KERNELS = ("torch.fx.experimental.symbolic_shapes", "ulpfuzz.testing.kernel")
_LAY_OUT = f"""\
def lay_out(values, strides, offset, length):
    memory = np.full(length, {JUNK}, values.dtype)[offset:]
    strides = [stride * values.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(memory, values.shape, strides)
    view[...] = values
    return view

"""
_NUMBERS_ONLY = (
    'if odd := [v for v in result.values() if not np.can_cast(v.dtype, float, "same_kind")]:',
    '    raise TypeError(f"the kernel returned {odd[0].tolist()!r:.60}, not an array of numbers")',
)
_FIND_FILE = """\
import runpy
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

script = Path(sys.argv[0]).resolve()  # The kernel file is looked for from here, and from above it.
places = [folder / {path!r} for folder in (Path(), *script.parents)]
path = next(filter(Path.is_file, places), script.with_name({copy!r}))
sys.path.append(str(path.parent))
kernels = runpy.run_path(str(path))"""


class KernelFile(Backend):
    modules: tuple[str, ...] = ("numpy", "ml_dtypes")
    refusals = ("^NotImplementedError",)
    refuses_by_value = guards_each_call = True
    fills = ("fill_new_arrays", "fill_new_tensors")

    takes_bytes = False
    row = Definition("", "")

    origin: object
    """What an error in loading it names."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UsageError(f"{path}: no such kernel file")
        self.name, self.origin = path.stem, path
        self.prelude = (
            "import runpy\nimport sys\n\nimport ml_dtypes\nimport numpy as np\n\n"
            f"sys.path.append({str(path.resolve().parent)!r})\n"
            f"kernels = runpy.run_path({str(path.resolve())!r})"
        )
        copy = f"{path.stem}.copy.py"
        self._finder = _FIND_FILE.format(path=os.path.relpath(path), copy=copy)
        self.attachments = {copy: path.read_bytes()}
        if b"\0" in self.attachments[copy]:
            raise UsageError(f"{path}: it has zero bytes, as UTF-16 has; save the file as UTF-8")
        if b"Kernel(" in self.attachments[copy] and b"ulpfuzz" in self.attachments[copy]:
            # Each new worker would import PyTorch, and a kernel may compile on its first call.
            self.modules, self.slowness = (*self.modules, *_FOR_KERNELS), 6

    @property
    def script_prelude(self) -> str:
        return self._finder

    def validate(self, description: Description) -> None:
        if description.missing:
            raise UsageError(f"{self.origin}: cannot be loaded: {description.missing}")
        for trait in description.traits - set(TRAITS):
            raise UsageError(f"{self.origin}: TRAITS: {unknown('trait', trait, TRAITS)}")
        for problem in contract.mutates_errors(description.mutates, _functions(description)):
            raise UsageError(f"{self.origin}: MUTATES: {problem}")
        for problem in contract.omits_errors(description.omits, _functions(description)):
            raise UsageError(f"{self.origin}: OMITS: {problem}")
        for problem in () if description.kernels else contract.errors(_functions(description)):
            raise UsageError(f"{self.origin}: {problem}")

    def warnings(self, description: Description) -> list[str]:
        return [f"{self.origin}: {text}" for text in contract.warnings(_functions(description))]

    def written(self, description: Description) -> contract.Written:
        if description.kernels:
            return contract.Written(tuple(description.kernels))
        return contract.written(_functions(description), description.omits or {})

    def ops(self, description: Description) -> Collection[str]:
        return [name for name in description.functions if name in OPS]

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        if case.traced:
            yield program_for(case)
            return
        forward = _call(case, case.op, (), description)
        if case.grad_output is not None:
            with suppress(Unsupported):
                backward = _call(case, f"{case.op}_backward", ("grad_output",), description)
                yield _program(case, forward, backward)
        yield _program(case, forward, None)


class Plugin(KernelFile):
    """A kernel file that an installed package names in an entry point."""

    def __init__(self, entry: EntryPoint) -> None:
        self.name, self.origin = entry.name.lower(), f"the entry point {entry.name}"
        self.option = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
        self.prelude = (
            "import importlib\n\nimport ml_dtypes\nimport numpy as np\n\n"
            f"kernels = vars(importlib.import_module({entry.module!r}))"
        )
        self._finder = self.prelude


class InMemory(KernelFile):
    """A `Kernel` in the process of the user's test."""

    def __init__(self, name: str) -> None:
        self.name = self.origin = name
        self.prelude = self._finder = ""


def _functions(description: Description) -> dict[str, contract.Function]:
    return {name: contract.Function(*fields) for name, fields in description.functions.items()}


class _Call(NamedTuple):
    plain: str
    guarded: str


def _call(case: Case, name: str, leading: tuple[str, ...], description: Description) -> _Call:
    unless(name in description.functions, "the file has no function for the op")
    named, takes_any, _, _ = contract.Function(*description.functions[name])
    if not takes_any:
        for key in (*leading, *case.inputs, *case.changed_params):
            unless(key in named, f"{name} does not take {key}")
    writable = [*case.outputs, *(description.mutates or {}).get(name, ())]
    passed = {key: literal(value) for key, value in case.arguments.items()}
    tensors, guards = dict.fromkeys((*leading, *case.spec.inputs), "None"), {}
    for key in tensors.keys() & case.tensors.keys():
        tensors[key] = _tensor(key, case.tensors[key])
        if 0 < case.tensors[key].span <= MOST_GUARDED:
            guards[key] = f'guard_array("{key}", {tensors[key]}, writable={key in writable})'

    def written(arguments: dict[str, str]) -> str:
        taken = [f"{key}={text}" for key, text in arguments.items() if takes_any or key in named]
        return f'kernels["{name}"]({", ".join(taken)})'

    return _Call(written(tensors | passed), written(tensors | guards | passed))


def _tensor(name: str, tensor: Tensor) -> str:
    """Each call gets its own copy, so that what one writes cannot reach the next."""
    values = (
        f"{name}.astype(ml_dtypes.{tensor.dtype})"
        if DTYPES[tensor.dtype].foreign
        else f"{name}.copy()"
    )
    if tensor.layout == "contiguous":
        return values
    # Room for the whole size, so that a kernel that ignores a broadcast reads the same junk.
    length = max(tensor.span, tensor.offset + tensor.size)
    return f"lay_out({values}, {list(tensor.steps)}, {tensor.offset}, {length})"


def _program(case: Case, forward: _Call, backward: _Call | None) -> Program:
    tensors = case.tensors if backward else case.inputs
    return Program(
        _source(case, forward.plain, backward.plain if backward else ""),
        {name: portable(tensor.array) for name, tensor in tensors.items()},
        DENSE_FALLBACK if has_sparse(case) else "",
        guarded=_source(case, forward.guarded, backward.guarded if backward else ""),
    )


def _source(case: Case, forward: str, backward: str) -> str:
    tensors = case.tensors if backward else case.inputs
    body = [
        f"result = {forward}",
        'result = result if isinstance(result, dict) else {"output": result}',
    ]
    if backward:
        only = f'{{"grad_{case.differentiable[0]}": grads}}'
        wanted = [f"grad_{name}" for name in case.differentiable]
        unused = [f"grad_{name}" for name in case.spec.inputs if f"grad_{name}" not in wanted]
        body += [
            f"grads = {backward}",
            'assert not isinstance(grads, dict) or grads, "the backward pass returned nothing"',
            f"result = result | (grads if isinstance(grads, dict) else {only})",
        ]
    else:
        unused = []
    # A kernel may return what this case has no use for, such as the gradient of an absent bias.
    unused += [name for name in contract.OPTIONAL_OUTPUTS if name not in case.outputs]
    body.append(f"result = {{k: np.asarray(v) for k, v in result.items() if k not in {unused}}}")
    source = function("run", tensors, [*body, *_NUMBERS_ONLY, "return result"])
    return _LAY_OUT + source if "lay_out(" in source else source
