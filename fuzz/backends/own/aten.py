"""One call of an ATen op, as the dispatcher shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

_ALIASES = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
"""Views that their schemas do not declare."""


def tensors_in(found: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(found) if isinstance(leaf, torch.Tensor)]


def is_whole(tensor: torch.Tensor) -> bool:
    """Whether it holds integers or bools."""
    return not (tensor.is_floating_point() or tensor.is_complex())


@dataclass(frozen=True)
class Call:
    function: Any
    arguments: dict[str, Any]
    """All of them, by their names in its schema."""

    @classmethod
    def of(cls, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Call":
        schema = function._schema.arguments
        given = dict(zip((own.name for own in schema), args, strict=False)) | dict(kwargs)
        return cls(function, {own.name: given.get(own.name, own.default_value) for own in schema})

    @property
    def name(self) -> str:
        return str(self.function.overloadpacket.__name__)

    @property
    def schema(self) -> list[Any]:
        return list(self.function._schema.arguments)

    @property
    def operands(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)

    @property
    def composite(self) -> bool:
        """Whether PyTorch itself computes it by calling other ops."""
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        return bool(self.function.has_kernel_for_dispatch_key(key))

    @property
    def views(self) -> bool:
        in_place = torch.Tag.inplace_view in self.function.tags
        return bool(self.function.is_view or in_place or self.name in _ALIASES)

    @property
    def written(self) -> list[torch.Tensor]:
        changed = (own for own in self.schema if own.alias_info and own.alias_info.is_write)
        return tensors_in([self.arguments[own.name] for own in changed])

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
        return (function or self.function)(*positional, **named)
