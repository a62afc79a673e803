"""A case: one op, its parameters and its input tensors. An invalid one cannot be built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from .dtypes import DTYPES
from .errors import CaseError, require, shown, unknown
from .ops import OPS
from .ops.spec import Op, Output, Signature
from .tensor import Tensor

ROUTES = ("dense", "to_mkldnn", "forced", "inputs", "constants")
MAX_THREADS = 256
MAX_REPEATS = 1000
MAX_ELEMENTS = 1 << 28
WORK_PER_ELEMENT = 64
"""The size limit admits this many multiply-adds for each element that it admits."""


@dataclass(frozen=True, eq=False)
class Case:
    """Immutable. After construction, `params` holds every parameter, with defaults filled in."""

    op: str
    inputs: Mapping[str, Tensor]
    params: Mapping[str, Any] = field(default_factory=dict)
    grad_output: Tensor | None = None
    threads: int = 1
    route: str | None = None
    deterministic: bool = False
    """Whether to run in the framework's deterministic mode."""
    repeats: int = 1
    """How many times to run it, comparing the bits."""

    def __post_init__(self) -> None:
        if self.op not in OPS:
            raise CaseError("op", unknown("op", self.op, OPS))
        object.__setattr__(self, "inputs", MappingProxyType(self.spec.read_inputs(self.inputs)))
        object.__setattr__(self, "params", MappingProxyType(self.spec.read_params(self.params)))
        for name, most in (("threads", MAX_THREADS), ("repeats", MAX_REPEATS)):
            if type(count := getattr(self, name)) is not int or not 1 <= count <= most:
                raise CaseError(name, f"found {shown(count)}; expected 1 to {most}")
        if self.route is not None and self.route not in ROUTES:
            raise CaseError("route", unknown("route", self.route, ROUTES))
        shape, dtype = self.signature.outputs["output"]
        if (grad := self.grad_output) is not None:
            require(self.differentiable, "grad_output", "no input of this case has a gradient")
            require(not grad.storage.sparse, "grad_output.storage", "expected dense")
            if grad.shape != shape:
                problem = f"found {shown(grad.shape)}; the output has {shown(shape)}"
                raise CaseError("grad_output.shape", problem)
            if grad.dtype != dtype:
                raise CaseError("grad_output.dtype", f"found {grad.dtype}; the output is {dtype}")

    @property
    def spec(self) -> Op:
        return OPS[self.op]

    @cached_property
    def signature(self) -> Signature:
        return self.spec.check(self.inputs, self.params)

    @property
    def dtype(self) -> str:
        """The dtype that the case is reported under: the first input's, unless others promote."""
        if self.spec.promotes:
            return self.signature.outputs["output"].dtype
        return next(iter(self.inputs.values())).dtype

    @property
    def arguments(self) -> dict[str, Any]:
        """The parameters as an op receives them: defaults that depend on a shape are spelt out."""
        return {**self.params, **self.signature.resolved}

    @property
    def changed_params(self) -> dict[str, Any]:
        """The parameters that are not at their defaults."""
        return {k: v for k, v in self.params.items() if v != self.spec.params[k].default}

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The inputs, and `grad_output` if there is one."""
        extra = {} if self.grad_output is None else {"grad_output": self.grad_output}
        return {**self.inputs, **extra}

    @property
    def operands(self) -> dict[str, Tensor]:
        """The tensors that hold numbers to compute with, as opposed to indices."""
        return {name: t for name, t in self.tensors.items() if name not in self.spec.indexes}

    def check_indices(self) -> None:
        """Refuse an index that is out of range: its result is undefined. This reads the values."""
        for name, extent in self.spec.indexes.items():
            values, size = self.inputs[name].array, extent(self.inputs, self.params)
            if (outside := values[(values < 0) | (values >= size)]).size:
                problem = f"found the index {outside[0]}; expected 0 to {size - 1}"
                raise CaseError(f"inputs.{name}", problem)

    @property
    def differentiable(self) -> list[str]:
        return [
            name
            for name, tensor in self.inputs.items()
            if DTYPES[tensor.dtype].floating and name not in self.spec.without_gradient
        ]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """The shape and dtype of every output, gradients last."""
        names = self.differentiable if self.grad_output is not None else []
        gradients = {f"grad_{n}": Output(self.inputs[n].shape, self.inputs[n].dtype) for n in names}
        return {**self.signature.outputs, **gradients}

    @property
    def size(self) -> int:
        """The number of input elements."""
        return sum(tensor.size for tensor in self.inputs.values())

    @property
    def work(self) -> int:
        """Roughly how many arithmetic steps the forward pass takes."""
        output = math.prod(self.signature.outputs["output"].shape)
        return max(self.size, output * self.signature.terms)

    def with_tensors(self, changes: Mapping[str, Tensor]) -> "Case":
        """The same case with some of `tensors` replaced."""
        inputs = {**self.tensors, **changes}
        grad_output = inputs.pop("grad_output", None)
        return replace(self, inputs=inputs, grad_output=grad_output)

    def check_size(self, limit: int) -> None:
        """Refuse a case that is too large to run, without allocating any of it."""
        sizes = {f"inputs.{name}": _footprint(t) for name, t in self.inputs.items()}
        if self.grad_output is not None:
            sizes["grad_output"] = _footprint(self.grad_output)
        sizes["the output"] = math.prod(n or 1 for n in self.signature.outputs["output"].shape)
        sizes["the padded input"] = self.signature.padded
        advice = "raise it with --max-elements"
        for name, size in sizes.items():
            if size > limit:
                problem = f"needs {shown(size)} elements, and the limit is {limit}; {advice}"
                raise CaseError(name, problem)
        if self.work > (most := limit * WORK_PER_ELEMENT):
            problem = f"needs {self.work} multiply-adds, and the size limit allows {most}; {advice}"
            raise CaseError("inputs", problem)

    @cached_property
    def config(self) -> tuple[object, ...]:
        """Everything but the values."""
        tensors = tuple((name, tensor.config) for name, tensor in self.tensors.items())
        return self.op, tuple(self.params.items()), tensors, *self._settings[:-1]

    @property
    def _settings(self) -> tuple[int, str | None, bool, int]:
        return self.threads, self.route, self.deterministic, self.repeats

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.config, self.repeats, *self.tensors.values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[object, ...]:
        tensors = {name: replace(tensor) for name, tensor in self.tensors.items()}  # Unexpanded.
        grad_output = tensors.pop("grad_output", None)
        return Case, (self.op, tensors, dict(self.params), grad_output, *self._settings)


def _footprint(tensor: Tensor) -> int:
    # An empty tensor counts its other axes: reducing it allocates them.
    return max(math.prod(n or 1 for n in tensor.shape), tensor.span, *tensor.steps)
