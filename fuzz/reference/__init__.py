"""Each op's mathematics, written once, one file to a family.

An op's function has its name and takes its inputs and parameters by keyword. `<op>_backward` takes
`grad_output` first, and returns the gradients by input name, or the only one. Results need only
have their elements in row-major order: the op's declaration gives the shape.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from ulpfuzz.strategies.ops import OPS
from ulpfuzz.strategies.ops.spec import Op


@cache
def _find(family: str, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(import_module(f"{__name__}.{family}"), name)
    return function


def forward_of(op: Op) -> Callable[..., Any]:
    return _find(op.family, op.name)


def backward_of(op: Op) -> Callable[..., Any]:
    return _find(op.family, f"{op.name}_backward")


def slope_of(function: str) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """The backward pass of a library function, and the names of its operands."""
    if function in OPS:
        return backward_of(OPS[function]), OPS[function].inputs
    return _find("unary", f"{function}_backward"), ("input",)
