"""The backend for a kernel file: functions named after ops, over NumPy arrays."""

from collections.abc import Collection, Iterator
from importlib.metadata import EntryPoint
from pathlib import Path

from ulpfuzz.strategies.case import Case
from ulpfuzz.strategies.dtypes import portable
from ulpfuzz.strategies.errors import UsageError
from ulpfuzz.strategies.layouts import JUNK
from ulpfuzz.strategies.tensor import Tensor

from ..base import (
    DENSE_FALLBACK,
    Backend,
    Description,
    Program,
    Unsupported,
    function,
    has_sparse,
    keywords,
    unless,
)

_OPTIONAL_OUTPUTS = ("indices", "running_mean", "running_var")
_LAY_OUT = f"""\
def lay_out(values, strides, offset, length):
    memory = np.full(length, {JUNK}, values.dtype)[offset:]
    strides = [stride * values.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(memory, values.shape, strides)
    view[...] = values
    return view

"""


class KernelFile(Backend):
    modules = ("numpy", "ml_dtypes")
    refusals = ("^NotImplementedError",)
    refuses_by_value = True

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

    def ops(self, description: Description) -> Collection[str]:
        return description.functions

    def programs(self, case: Case, route: str, description: Description) -> Iterator[Program]:
        forward = _call(case, case.op, (), description)
        if case.grad_output is not None:
            try:
                backward = _call(case, f"{case.op}_backward", ("grad_output",), description)
            except Unsupported:
                pass
            else:
                yield _program(case, forward, backward)
        yield _program(case, forward, "")


class Plugin(KernelFile):
    """A kernel file that an installed package names in an entry point."""

    def __init__(self, entry: EntryPoint) -> None:
        self.name, self.origin = entry.name.lower(), f"the entry point {entry.name}"
        self.option = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
        self.prelude = (
            "import importlib\n\nimport ml_dtypes\nimport numpy as np\n\n"
            f"kernels = vars(importlib.import_module({entry.module!r}))"
        )


def _call(case: Case, name: str, leading: tuple[str, ...], description: Description) -> str:
    unless(name in description.functions, f"no function {name}")
    named, takes_any = description.functions[name]
    if not takes_any:
        for key in (*leading, *case.inputs, *case.changed_params):
            unless(key in named, f"{name} does not take {key}")
    tensors = {
        key: f"{key}={_tensor(key, case.tensors[key]) if key in case.tensors else None}"
        for key in (*leading, *case.spec.inputs)
    }
    passed = tensors | dict(zip(case.arguments, keywords(case.arguments), strict=True))
    taken = [text for key, text in passed.items() if takes_any or key in named]
    return f'kernels["{name}"]({", ".join(taken)})'


def _tensor(name: str, tensor: Tensor) -> str:
    """Each call gets its own copy, so a kernel may write to its arguments."""
    values = (
        f"{name}.astype(ml_dtypes.bfloat16)" if tensor.dtype == "bfloat16" else f"{name}.copy()"
    )
    if tensor.layout == "contiguous":
        return values
    # Room for the whole size, so that a kernel that ignores a broadcast reads the same junk.
    length = max(tensor.span, tensor.offset + tensor.size)
    return f"lay_out({values}, {list(tensor.steps)}, {tensor.offset}, {length})"


def _program(case: Case, forward: str, backward: str) -> Program:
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
            f"result = result | (grads if isinstance(grads, dict) else {only})",
        ]
    else:
        unused = []
    # A kernel may return what this case has no use for, such as the gradient of an absent bias.
    unused += [name for name in _OPTIONAL_OUTPUTS if name not in case.outputs]
    body.append(f"return {{k: np.asarray(v) for k, v in result.items() if k not in {unused}}}")
    source = function("run", tensors, body)
    return Program(
        _LAY_OUT + source if "lay_out(" in source else source,
        {name: portable(tensor.array) for name, tensor in tensors.items()},
        DENSE_FALLBACK if has_sparse(case) else "",
    )
