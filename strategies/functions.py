"""PyTorch's functions by their names in OpInfo, and what a case may call."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

PYTORCH = "pytorch"
"""Stands for all of them, wherever ops are chosen by name."""
COMPLEX = {"complex64": "float32", "complex128": "float64"}
"""A case holds each as pairs of the other dtype, along one more axis."""


class Function(NamedTuple):
    path: str = ""
    """As a program spells it. That of a method or a property starts with "Tensor."."""
    dtypes: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    why_not: str = ""
    """Why it cannot be drawn, if so."""


@cache
def functions() -> Mapping[str, Function]:
    """`make docs MEASURE=1` writes this table from the pinned PyTorch."""
    table = json.loads((files("ulpfuzz.corpus") / "pytorch.json").read_text(encoding="utf-8"))
    return {name: Function(**fields) for name, fields in table.items()}


@cache
def paths() -> frozenset[str]:
    return frozenset(own.path for own in functions().values() if not own.why_not)


@cache
def methods() -> frozenset[str]:
    """Each function may also be called as a method of a tensor, and in place."""
    names = {name for name, own in functions().items() if not own.why_not and "." not in name}
    names |= {"copy", "detach", "relu"}
    return frozenset(names | {f"{name}_" for name in names})
