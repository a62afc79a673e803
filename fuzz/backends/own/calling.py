"""Calling a kernel and its reference: their tensors by name, copies of them, and their outputs."""

import inspect
import keyword
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from ulpfuzz.strategies import layouts

Function = Callable[..., Any]
Tensors = Mapping[str, torch.Tensor]

_TAKEN = r"grad_.*|(output|step|constant)(_\d+)?|.*_after|torch|np|kernels|"
"""Names that mean something else in a case or in its program."""
_ALIGNMENT = 64


def signature_of(function: Function) -> inspect.Signature | None:
    with suppress(ValueError, TypeError):  # A built-in function may have none.
        return inspect.signature(
            function.forward if isinstance(function, torch.nn.Module) else function
        )
    return None


def _positional_names(functions: Sequence[Function], count: int) -> list[str]:
    for signature in filter(None, map(signature_of, functions)):
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [own.name for own in signature.parameters.values() if own.kind in kinds]
        if len(names) >= count:
            return names[:count]
    return ["input", *(f"input_{number}" for number in range(2, count + 1))][:count]


def free_name(name: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    while (
        name in taken or keyword.iskeyword(name) or re.fullmatch(_TAKEN, name) or name[0].isdigit()
    ):
        name = f"arg_{name.removesuffix('_after')}"
    return name


def _leaves(value: object) -> Iterator[tuple[str, object]]:
    for path, leaf in pytree.tree_flatten_with_path(value)[0]:
        yield pytree.keystr(path), leaf


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """A case holds a complex tensor as real numbers, with one more axis."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Arguments:
    """The arguments of one call, with a name for each tensor among them."""

    def __init__(
        self, kernel: Function, reference: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        names = _positional_names((reference, kernel), len(args))
        self.given = dict(zip(names, args, strict=True)) | dict(kwargs)
        self.tensors: dict[str, torch.Tensor] = {}
        self.leaves, self._tree = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self._positions: dict[str, int] = {}
        paths = [name + path for name, value in self.given.items() for path, _ in _leaves(value)]
        for position, (path, leaf) in enumerate(zip(paths, self.leaves, strict=True)):
            if isinstance(leaf, torch.Tensor):
                name = free_name(path, self.tensors)
                self.tensors[name], self._positions[name] = leaf, position

    def rebuilt(self, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = list(self.leaves)
        for name, position in self._positions.items():
            leaves[position] = tensors[name]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return args, kwargs


class Returned(NamedTuple):
    """One of the things that a function returned."""

    keys: tuple[str, ...]
    """The keys, fields and positions that lead to it."""
    in_dict: bool
    is_complex: bool


def flattened(result: object) -> dict[Returned, Any]:
    """A function's results in a row, apart from any None."""
    found = {}
    for path, leaf in pytree.tree_flatten_with_path(result)[0]:
        keys = tuple(str(step).strip(".[]'") for step in path)
        in_dict = any(isinstance(step, pytree.MappingKey) for step in path)
        if leaf is not None:
            found[Returned(keys, in_dict, torch.is_tensor(leaf) and leaf.is_complex())] = leaf
    return found


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """From its first element to its last, gaps included."""
    length = layouts.span(tuple(tensor.shape), tuple(tensor.stride()))
    return tensor.detach().as_strided([length], [1])


def copied(tensor: torch.Tensor, device: torch.device, margin: int = 0) -> torch.Tensor:
    """With the same strides, gaps and alignment, and room for a kernel that runs past its end."""
    source, offset = memory_of(tensor), margin + tensor.storage_offset() % _ALIGNMENT
    length = offset + max(len(source), tensor.numel()) + _ALIGNMENT + margin
    memory = torch.full([length], layouts.JUNK, device=device, dtype=tensor.dtype)
    memory[offset : offset + len(source)] = source
    return memory.as_strided(tensor.shape, tensor.stride(), offset).detach()


def same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.shape, a.stride(), a.dtype) != (b.shape, b.stride(), b.dtype):
        return False
    first, second = memory_of(a), memory_of(b)
    # The CPU compares one element at a time, so there they are taken as wide as they can be.
    counts = len(first), first.storage_offset(), second.storage_offset()
    together = math.gcd(*counts) if a.is_cpu and b.is_cpu else 1
    bits = getattr(torch, f"int{8 * math.gcd(8, together * a.element_size())}")
    return first.view(bits).equal(second.view(bits).to(first.device))
