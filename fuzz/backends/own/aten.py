"""One call of an ATen op, as the dispatcher shows it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
"""Views that their schemas do not declare."""
_KEY, _EXCLUDING = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
STATISTICS = ("running_mean", "running_var")


def tensors_in(found: object) -> list[torch.Tensor]:
    """Among the arguments or the results of an op. PyTorch's own walk is several times slower."""
    if isinstance(found, torch.Tensor):
        return [found]
    if not isinstance(found, (list, tuple, dict)):
        return []
    tensors = []
    for part in found.values() if isinstance(found, dict) else found:
        if isinstance(part, torch.Tensor):
            tensors.append(part)
        elif isinstance(part, (list, tuple)):
            tensors += tensors_in(part)
    return tensors


def mapped(change: Callable[[torch.Tensor], torch.Tensor], found: Any) -> Any:
    """The same arguments or results, with each tensor changed."""
    if isinstance(found, torch.Tensor):
        return change(found)
    if isinstance(found, dict):
        return {name: mapped(change, own) for name, own in found.items()}
    if isinstance(found, (list, tuple)):
        parts = [mapped(change, own) for own in found]
        return parts if isinstance(found, list) else tuple(parts)
    return found


class _Argument(NamedTuple):
    name: str
    default_value: Any
    kwarg_only: bool
    is_out: bool
    is_written: bool


@cache
def _schema(function: Any) -> list[_Argument]:
    """Reading PyTorch's own takes longer than most ops do."""
    return [
        _Argument(
            own.name,
            own.default_value,
            own.kwarg_only,
            own.is_out,
            bool(own.alias_info and own.alias_info.is_write),
        )
        for own in function._schema.arguments
    ]


@cache
def _is_composite(function: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    known = torch._C._dispatch_has_kernel(function.name())
    return bool(known and function.has_kernel_for_dispatch_key(key))


def is_whole(tensor: torch.Tensor) -> bool:
    """Whether it holds integers or bools."""
    return not (tensor.is_floating_point() or tensor.is_complex())


@contextmanager
def heeding_views() -> Iterator[None]:
    """Within a dispatch mode, PyTorch would overlook that a view is conjugated or negated."""
    with _EXCLUDING(_KEY.Conjugate, False), _EXCLUDING(_KEY.Negative, False):
        yield


class Mode(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The wrapper that skips it would import it, which takes seconds.


@dataclass(frozen=True)
class Call:
    function: Any
    arguments: dict[str, Any]
    """All of them, by their names in its schema."""
    operands: list[torch.Tensor] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tensors_in(self.arguments))

    @classmethod
    def of(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        schema = _schema(function)
        given = dict(zip((own.name for own in schema), args, strict=False)) | dict(kwargs)
        return cls(function, {own.name: given.get(own.name, own.default_value) for own in schema})

    @property
    def name(self) -> str:
        return str(self.function.overloadpacket.__name__)

    @property
    def schema(self) -> list[_Argument]:
        return _schema(self.function)

    @property
    def composite(self) -> bool:
        """Whether PyTorch itself computes it by calling other ops."""
        return _is_composite(self.function)

    @property
    def views(self) -> bool:
        in_place = torch.Tag.inplace_view in self.function.tags
        return bool(self.function.is_view or in_place or self.name in _ALIASES)

    @property
    def written(self) -> list[torch.Tensor]:
        return tensors_in([self.arguments[own.name] for own in self.schema if own.is_written])

    @property
    def changed(self) -> list[torch.Tensor]:
        """Those and the running statistics, which a norm updates without saying so."""
        arguments = self.arguments
        tracks = arguments.get("training") or arguments.get("use_input_stats")
        hidden = tensors_in([arguments.get(name) for name in STATISTICS]) if tracks else []
        return list({id(own): own for own in (*self.written, *hidden)}.values())

    @property
    def out_of_place(self) -> Any:
        """The op that returns what this one writes, if there is one."""
        usual = self.name.endswith("_") or any(own.is_out for own in self.schema)
        namespace = getattr(torch.ops, self.function.namespace)
        return getattr(namespace, self.name.removesuffix("_"), None) if usual else None

    def run(self, function: Any = None, changes: Mapping[str, Any] = {}, out: bool = True) -> Any:
        """Make the call, or give another `function` its arguments: perhaps without `out`."""
        arguments = {**self.arguments, **changes}
        passed = [own for own in self.schema if out or not own.is_out]
        positional = [arguments[own.name] for own in passed if not own.kwarg_only]
        named = {own.name: arguments[own.name] for own in passed if own.kwarg_only}
        with heeding_views():
            return (function or self.function)(*positional, **named)
