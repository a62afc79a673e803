"""Samples from PyTorch's OpInfo database, as data. It is private, so only drawing rests on it."""

import inspect
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from random import Random
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, OpInfo, UnaryUfuncInfo

from ulpfuzz.strategies.dtypes import DTYPES
from ulpfuzz.strategies.errors import CaseError, described, require
from ulpfuzz.strategies.functions import COMPLEX, Function, functions
from ulpfuzz.strategies.sample import Sample
from ulpfuzz.strategies.snippet import is_constant, is_free, literal
from ulpfuzz.strategies.tensor import Tensor

from ..own.aten import tensors_in
from ..own.calling import as_real
from ..own.memory import dtype_name
from .recurrent import further_ops
from .signatures import arguments_for, resolved

_MOST_SAMPLES, _MOST_ELEMENTS, _MOST_TENSORS = 2000, 1 << 15, 24
_LIKE = "like"
"""The input of a function that takes no tensor. It gives the result its dtype and its device."""


@cache
def _ops() -> dict[str, list[Any]]:
    """By name, with all their variants."""
    found: dict[str, list[Any]] = {}
    for op in op_db:
        found.setdefault(op.name, []).append(op)
    for op in further_ops(found["nn.functional.ctc_loss"][0]):
        found.setdefault(op.name, []).append(op)
    return found


class _Writer:
    """Writes the arguments of one call, and names its tensors and parameters."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.params: dict[str, Any] = {}

    def _name(self, wanted: str) -> str:
        name = wanted if is_free(wanted) else f"{wanted.strip('_')}_arg"
        name = name if is_free(name) else f"arg_{wanted.strip('_')}"
        numbered = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        return next(own for own in numbered if own not in self.tensors and own not in self.params)

    def param(self, wanted: str, value: Any) -> str:
        self.params[name := self._name(wanted)] = value
        return name

    def written(self, wanted: str, value: Any, plainly: bool = False) -> str:
        """A plain value becomes a parameter of the case, unless it is to be written `plainly`."""
        if isinstance(value, torch.Tensor):
            require(value.layout == torch.strided, "", "it takes sparse tensors")
            self.tensors[name := self._name(wanted)] = value
            return name
        if isinstance(value, list | tuple):
            if not plainly and all(type(x) in (int, float) and math.isfinite(x) for x in value):
                return self.param(wanted, tuple(value))
            parts = ", ".join(self.written(wanted, own, True) for own in value)
            return f"[{parts}]" if isinstance(value, list) else f"({parts}{',' * len(value[:1])})"
        if isinstance(value, slice):
            ends = (value.start, value.stop, value.step)
            return ":".join("" if own is None else str(own) for own in ends)
        if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
            require(is_constant(value := str(value)), "", f"it takes {value}")
        plain = value is None or type(value) in (bool, int, float, str, complex, type(...))
        require(plain, "", f"it takes a {type(value).__name__}")
        if plainly or value != value or type(value) in (complex, type(None), type(...)):
            return literal(value).replace("Ellipsis", "...")
        return self.param(wanted, value)


def _call(path: str, passed: list[str]) -> str:
    if not path.startswith("Tensor."):
        return f"{path}({', '.join(passed)})"
    owner, *rest = passed
    if (name := path.removeprefix("Tensor.")) == "__getitem__":
        return f"{owner}[{rest[0][1:-1] if rest[0].startswith('(') else rest[0]}]"
    return f"{owner}.{name}({', '.join(rest)})" if callable(resolved(path)) else f"{owner}.{name}"


class _Listening(torch.overrides.TorchFunctionMode):
    def __init__(self, function: Any) -> None:
        super().__init__()
        self._function = function
        self.calls: list[tuple[list[Any], dict[str, Any]]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not self._function:
            return func(*args, **kwargs or {})
        self.calls.append((list(args), dict(kwargs or {})))
        raise StopIteration


def _arguments(op: Any, path: str, found: Any) -> tuple[list[Any], dict[str, Any]]:
    """OpInfo wraps some functions, to give them their arguments in another order."""
    with _Listening(function := resolved(path)) as listening, suppress(Exception):
        if op.op is not function and not path.startswith("Tensor."):
            op.op(found.input, *found.args, **found.kwargs)
    return next(iter(listening.calls), ([found.input, *found.args], dict(found.kwargs)))


def _sample(op: Any, path: str, found: Any, dtype: str) -> Sample:
    """Raises `CaseError` for what a snippet cannot hold."""
    args, keywords = _arguments(op, path, found)
    keywords.pop("requires_grad", None)
    signature, writer, optional = arguments_for(path, args, keywords), _Writer(), {}
    required = sum(own.required for own in signature[: len(args)])
    keywords = {
        a.name: v for a, v in zip(signature, args, strict=False) if not a.required
    } | keywords
    factory = not tensors_in([args, keywords]) and not path.startswith("Tensor.")
    if factory:
        writer.written(_LIKE, torch.zeros((), dtype=getattr(torch, dtype)))
        keywords |= {"dtype": None, "device": None}
    pairs = zip(signature[:required], args, strict=False)
    passed = [writer.written(own.name, value, path.endswith("__getitem__")) for own, value in pairs]
    for key, value in keywords.items():
        if key == "device" or (key == "dtype" and factory):
            passed.append(f"{key}={next(iter(writer.tensors))}.{key}")
        elif value is not None:
            passed.append(f"{key}={writer.written(key, value)}")
    for own in signature[len(args) :]:
        if own.kind and not own.required and own.name not in keywords:
            optional[name := writer.param(own.name, None)] = own.kind
            passed.append(f"{own.name}={name}")
    tensors = writer.tensors
    small = sum(map(torch.numel, tensors.values())) <= _MOST_ELEMENTS
    require(small and len(tensors) <= _MOST_TENSORS, "", "its samples are too large")
    return Sample(
        _call(path, passed),
        {name: Tensor.of(as_real(own.detach()).contiguous()) for name, own in tensors.items()},
        writer.params,
        optional,
        complex=tuple(name for name, own in tensors.items() if own.is_complex()),
        gradients=tuple(name for name, own in tensors.items() if own.requires_grad),
        elementwise=isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo),
        rigid=factory or op.gradcheck_wrapper is not OpInfo.gradcheck_wrapper,
        has_out=op.supports_out,
        has_in_place=op.inplace_variant is not None,
        has_tangents=op.supports_forward_ad,
    )


def _samples(name: str, path: str, dtype: str, seed: int) -> Iterator[Sample]:
    rng, wanted = Random(seed), getattr(torch, dtype)
    op = rng.choice([own for own in _ops()[name] if wanted in own.supported_dtypes("cpu")])
    torch.manual_seed(seed)
    gradients = op.supports_autograd and wanted in op.supported_backward_dtypes("cpu")
    every = op.sample_inputs_func(op, "cpu", wanted, gradients)
    found = list(itertools.islice(every, _MOST_SAMPLES))
    rng.shuffle(found)
    # Many samples are empty or have one element, and little can go wrong in those.
    found.sort(key=lambda own: _is_tiny(own) and rng.random() < 0.9)
    problem = None
    for own in found:
        try:
            yield _sample(op, path, own, dtype)
        except CaseError as error:
            problem = error
    raise problem or CaseError("", "it has no samples")


def _is_tiny(sample: Any) -> bool:
    return any(own.numel() < 2 for own in tensors_in(sample.input))


def samples(name: str, dtype: str, seed: int, count: int) -> list[Sample]:
    """None at all where this PyTorch lacks the function or the dtype."""
    found: list[Sample] = []
    with suppress(Exception):
        for sample in itertools.islice(_samples(name, functions()[name].path, dtype, seed), count):
            found.append(sample)
    return found


def _path(name: str) -> str:
    for path in (
        name,
        f"torch.{name}",
        f"Tensor.{name}",
        f"Tensor.{name}_",
        f"torch.ops.aten.{name}",
    ):
        with suppress(AttributeError, RuntimeError):
            own = resolved(path)
            usable = (callable(own) and not inspect.isclass(own)) or path.startswith("Tensor.")
            if usable and path.startswith(("torch.", "Tensor.")):
                return path
    return ""


def _row(name: str, variants: list[Any]) -> Function:
    have = {dtype_name(own) for op in variants for own in op.supported_dtypes("cpu")}
    dtypes = [own for own in (*DTYPES, *COMPLEX) if own in have]
    if not dtypes or re.match("jiterator", name):
        return Function(why_not="it has no kernel for the CPU, where the reference runs")
    if not (path := _path(name)):
        return Function(why_not="PyTorch has no function of that name")
    aliases = sorted({alias.name.removeprefix("torch.") for op in variants for alias in op.aliases})
    return Function(path, tuple(dtypes), tuple(aliases))


def table() -> dict[str, Function]:
    """Before anything is tried."""
    return {name: _row(name, variants) for name, variants in sorted(_ops().items())}


def why_no_sample(name: str, dtype: str) -> str:
    try:
        next(_samples(name, functions()[name].path, dtype, 0))
    except Exception as error:
        return error.problem if isinstance(error, CaseError) else described(error)
    return ""
