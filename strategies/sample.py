"""One call of a PyTorch function, as OpInfo suggests it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .tensor import Tensor


@dataclass(frozen=True)
class Sample:
    call: str
    """As a snippet spells it."""
    inputs: Mapping[str, Tensor]
    params: Mapping[str, Any]
    optional: Mapping[str, str]
    """The parameters that it leaves out, each with the sort of value that its schema asks for."""
    complex: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()
    elementwise: bool = False
    rigid: bool = False
    """Whether the function counts on more than it checks, such as a symmetric matrix."""
    has_out: bool = False
    has_in_place: bool = False
    has_tangents: bool = False
