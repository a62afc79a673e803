"""Calling a kernel and its reference: their tensors by name, copies of them, and their outputs."""

import inspect
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ulpfuzz.strategies import layouts
from ulpfuzz.strategies.errors import UsageError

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


def _free(name: str, taken: Mapping[str, object]) -> str:
    name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    while (
        name in taken or keyword.iskeyword(name) or re.fullmatch(_TAKEN, name) or name[0].isdigit()
    ):
        name = f"arg_{name.removesuffix('_after')}"
    return name


def _leaves(value: object) -> Iterator[tuple[str, object]]:
    for path, leaf in pytree.tree_flatten_with_path(value)[0]:
        yield pytree.keystr(path), leaf


class Arguments:
    """The arguments of one call, with a name for each tensor among them.

    The parameters of a module count too, if the kernel is a module that has equal ones.
    """

    def __init__(
        self, kernel: Function, reference: Function, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        names = _positional_names((reference, kernel), len(args))
        self.given = dict(zip(names, args, strict=True)) | dict(kwargs)
        self.positional = len(args)
        self.tensors: dict[str, torch.Tensor] = {}
        self._leaves, self._tree = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self._positions: dict[str, int] = {}
        paths = [name + path for name, value in self.given.items() for path, _ in _leaves(value)]
        for position, (path, leaf) in enumerate(zip(paths, self._leaves, strict=True)):
            if isinstance(leaf, torch.Tensor):
                name = _free(path, self.tensors)
                self.tensors[name], self._positions[name] = leaf, position
        self.parameters: dict[str, str] = {}
        """For each of a module's, its name there."""
        if isinstance(kernel, torch.nn.Module) and isinstance(reference, torch.nn.Module):
            own = dict(kernel.named_parameters())
            for path, tensor in reference.named_parameters():
                if path in own and own[path].dtype == tensor.dtype and own[path].equal(tensor):
                    name = _free(path, self.tensors)
                    self.tensors[name], self.parameters[name] = tensor, path
        if not self.tensors:
            raise UsageError("there is no tensor among the arguments")

    def rebuilt(self, tensors: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = list(self._leaves)
        for name, position in self._positions.items():
            leaves[position] = tensors[name]
        args, kwargs = pytree.tree_unflatten(leaves, self._tree)
        return args, kwargs

    def call(self, function: Function, tensors: Tensors, params: Mapping[str, Any]) -> list[Any]:
        """The function's results in a row, apart from any None."""
        args, kwargs = self.rebuilt(tensors)
        if isinstance(function, torch.nn.Module):
            state = {path: tensors[name] for name, path in self.parameters.items()}
            state |= {path: buffer.clone() for path, buffer in function.named_buffers()}
            result = torch.func.functional_call(function, state, args, {**kwargs, **params})
        else:
            result = function(*args, **{**kwargs, **params})
        return [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]


def memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """From its first element to its last, gaps included."""
    length = layouts.span(tuple(tensor.shape), tuple(tensor.stride()))
    return tensor.detach().as_strided([length], [1])


def copied(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """With the same strides, gaps and alignment, and room for a kernel that runs past its end."""
    source, offset = memory_of(tensor), tensor.storage_offset() % _ALIGNMENT
    length = offset + max(len(source), tensor.numel()) + _ALIGNMENT
    memory = torch.full([length], layouts.JUNK, device=device, dtype=tensor.dtype)
    memory[offset : offset + len(source)] = source
    return memory.as_strided(tensor.shape, tensor.stride(), offset).detach()


def same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    if (a.shape, a.stride(), a.dtype) != (b.shape, b.stride(), b.dtype):
        return False
    first, second = (memory_of(tensor).view(torch.uint8) for tensor in (a, b))
    return first.equal(second.to(first.device))
