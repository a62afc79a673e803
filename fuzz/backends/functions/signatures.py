"""The names and types of a function's arguments, from its Python signature or its ATen schema."""

import inspect
import keyword
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any, NamedTuple

import torch

from ..own.aten import tensors_in

_KINDS = {"bool": "flag", "int": "integer", "float": "number", "number": "number"}
_FIXED = ("out", "requires_grad", "pin_memory", "non_blocking", "sparse", "sparse_grad")
_DEPRECATED = ("size_average", "reduce")


class Argument(NamedTuple):
    name: str
    kind: str
    """The sort of value that may be tried: "flag", "integer", "number", "dtype" or none."""
    required: bool
    positional: bool = True
    tensor: bool | None = None


def _kind(name: str, type: str) -> str:
    type = type.removeprefix("Optional[").removesuffix("]").removesuffix(" | None")
    if name in _FIXED or (name in _DEPRECATED and type == "bool"):
        return ""
    return "dtype" if name.endswith("dtype") else _KINDS.get(type, "")


def _of_python(function: Any) -> Iterator[list[Argument]]:
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(function).parameters.values()
        if all(own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
            yield [
                Argument(
                    own.name,
                    _kind(own.name, getattr(own.annotation, "__name__", str(own.annotation))),
                    own.default is own.empty,
                    own.kind != own.KEYWORD_ONLY,
                )
                for own in parameters
            ]


def _of_aten(name: str) -> Iterator[list[Argument]]:
    for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
        if not any(own.is_out for own in schema.arguments):
            yield [
                Argument(
                    "input" if own.name == "self" else own.name,
                    _kind(own.name, str(own.type)),
                    not own.has_default_value(),
                    not own.kwarg_only,
                    "Tensor" in str(own.type),
                )
                for own in schema.arguments
            ]


def resolved(path: str) -> Any:
    return reduce(getattr, path.removeprefix("torch.").split("."), torch)


@cache
def _signatures(path: str) -> list[list[Argument]]:
    function = resolved(path)
    name = getattr(function, "__name__", "").partition(".")[0]
    return [*(_of_python(function) if inspect.isfunction(function) else ()), *_of_aten(name)]


def arguments_for(path: str, args: Sequence[Any], keywords: Collection[str]) -> list[Argument]:
    """Those of the first overload that takes this call, or else mere numbers."""
    for signature in _signatures(path):
        named = {own.name for own in signature[len(args) :]} | {"device"}
        needed = {own.name for own in signature[len(args) :] if own.required}
        pairs = zip(signature, args, strict=False)
        fits = len(args) <= sum(own.positional for own in signature) and all(
            value is None or own.tensor in (None, bool(tensors_in(value))) for own, value in pairs
        )
        if fits and needed <= set(keywords) <= named:
            # A Python keyword, such as `from`, can only be passed by position.
            last = max(
                (n for n, a in enumerate(signature) if keyword.iskeyword(a.name)), default=-1
            )
            return [a._replace(required=a.required or n <= last) for n, a in enumerate(signature)]
    names = ("input", *(f"argument_{number}" for number in range(2, len(args) + 1)))
    return [Argument(name, "", True) for name in names[: len(args)]]
